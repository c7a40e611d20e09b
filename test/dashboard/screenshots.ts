// Usage: node screenshots.ts DIR
// Saves the main pages, light and dark, as stage.sh leaves them.

import { launch, operatorKey, origin, signIn } from "./browser.ts";

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1280, height: 1090 }, deviceScaleFactor: 1.5 });
page.setDefaultTimeout(120_000);

async function save(name: string, fullPage = true): Promise<void> {
  for (const colorScheme of ["light", "dark"] as const) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.argv[2]}/${name}-${colorScheme}.png`, fullPage });
  }
}

await page.goto(origin);
await page.getByLabel("API key").waitFor();
await save("sign-in");
await signIn(page, operatorKey);
await page.getByRole("link", { name: "review-agent" }).waitFor();
await save("sandboxes");

await page.getByRole("link", { name: "review-agent" }).click();
await page.getByRole("button", { name: "Open terminal" }).click();
await page.locator(".xterm-rows").getByText("$").waitFor();
await page.keyboard.type("cd checkout && git status --short\n");
await page.locator(".xterm-rows").getByText("?? total.py").waitFor();
await page.keyboard.type("cat total.py && python3 total.py\n");
await page.locator(".xterm-rows").getByText("5050").waitFor();
await page.getByRole("status", { name: "State" }).getByText("running").waitFor();
await save("sandbox");
await page.evaluate("scrollTo(0, 0)");
await save("overview", false);

await page.getByRole("link", { name: "Usage" }).click();
await page.getByRole("region", { name: "Breakdown" }).waitFor();
await save("usage");
await page.setViewportSize({ width: 390, height: 800 });
await page.goBack();
await page.getByRole("region", { name: "Events" }).waitFor();
await save("phone");
await browser.close();
