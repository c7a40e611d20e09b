// Usage: node crowd.test.ts SCREENSHOTS COUNT, against the sandboxes of long_test.go.
// No test here uses the mouse.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import type { Locator, Page } from "playwright-core";
import { operatorKey, origin, torpor } from "./browser.ts";
import { button, dialog, enter, eventually, field, inBrowser, link, region, review, row, says, shows, stateIs, tabTo } from "./suite.ts";

const count = Number(process.argv[3]);

async function press(page: Page, target: Locator, key = "Enter"): Promise<void> {
  await tabTo(page, target);
  await page.keyboard.press(key);
}

inBrowser("the list of a crowd", async (page) => {
  await page.goto(origin);
  assert.equal(await page.evaluate("location.protocol"), "https:");
  await field(page, "API key").waitFor();
  await page.keyboard.type(`${operatorKey}\n`);
  const names = page.locator("tbody a");
  await names.first().waitFor();
  await review(page, "crowd");

  const seen = new Set(await names.allTextContents());
  while (seen.size < count) {
    const first = await names.first().innerText();
    await press(page, button(page, "Next"));
    await link(page, first).waitFor({ state: "detached" });
    for (const name of await names.allTextContents()) seen.add(name);
  }
  assert.equal(seen.size, count);

  await page.locator("main").focus();
  await press(page, button(page, "Sandbox"));
  await eventually(async () => assert.equal(await names.first().innerText(), "billing-001"));
  await page.locator("main").focus();
  await tabTo(page, field(page, "Search"));
  await page.keyboard.type("ject=check");
  await eventually(async () => assert.deepEqual(await names.allTextContents(), [...seen].filter((name) => name.startsWith("check")).sort().slice(0, 100)));
  await press(page, field(page, "Select checkout-000"), "Space");
  await press(page, field(page, "Select checkout-005"), "Space");
  await review(page, "crowd-search");
  await page.locator("main").focus();
  await press(page, button(page, "Delete"));
  await press(page, button(dialog(page), "Delete"));
  await says(page, "Deleted 2 sandboxes.");
});

inBrowser("a new sandbox, and each of its tabs", async (page) => {
  execFileSync("torpor", ["secret", "set", "github"], { input: "token" });
  await torpor("volume", "create", "datasets");
  await enter(page, "sandboxes");
  await press(page, button(page, "New sandbox"));
  await page.keyboard.type("review-agent");
  await tabTo(page, field(page, "Pause after"));
  await page.keyboard.type("never");
  await press(page, dialog(page).getByRole("checkbox"), "Space");
  await press(page, button(page, "Add a secret"));
  for (const text of ["GH_TOKEN", "github", "api.github.com"]) {
    await page.keyboard.type(text);
    await page.keyboard.press("Tab");
  }
  await review(page, "new-sandbox");
  await press(page, button(page, "Create"));
  await stateIs(page, "running");
  await torpor("snapshot", "create", "review-agent", "--name", "before-refactor");
  await torpor("exec", "review-agent", "-d", "--", "python3 -m http.server 8000");
  await torpor("exec", "review-agent", "--", "until curl -so page.html localhost:8000; do sleep 0.1; done; getent hosts refused.test; mkdir src");
  await says(page, "before-refactor");
  await review(page, "sandbox");

  await press(page, button(page, "Open terminal"));
  await shows(page, "$");
  await page.keyboard.type("ls -l; echo $((6 * 7))-done\n");
  await shows(page, "42-done");
  await page.keyboard.press("Shift+Escape");
  await press(page, button(page, "Fill the window"));
  await page.screenshot({ path: `${process.argv[2]}/terminal-light.png` });
  await page.keyboard.press("Shift+Escape");
  await press(page, button(page, "Shrink"));
  await page.keyboard.press("Shift+Escape");

  for (const [tab, text] of [["Ports", "8000"], ["Commands", "http.server"], ["Files", "page.html"], ["Diff", "page.html"], ["Connections", "refused.test"]] as const) {
    await page.locator("main").focus();
    await press(page, link(page, tab));
    if (["Ports", "Commands", "Files"].includes(tab)) await press(page, button(page, `List ${tab.toLowerCase()}`));
    await row(page, text).first().waitFor();
    await review(page, tab.toLowerCase());
  }
});

inBrowser("the other pages", async (page) => {
  await torpor("quota", "set", "default", "--awake", "20", "--memory", "64GiB");
  await torpor("template", "build", "tools", "--from", "base", "--start", "echo starting; sleep infinity");
  await enter(page, "snapshots");
  for (const [name, text] of [["Snapshots", "before-refactor"], ["Volumes", "datasets"], ["Secrets", "github"], ["Keys", "of 20"], ["Usage", "review-agent"], ["Templates", "tools"]] as const) {
    await button(page, "Skip to content").focus();
    await press(page, link(page, name));
    await row(page, text).waitFor();
    await review(page, name.toLowerCase());
    if (name !== "Usage") continue;
    await region(page, "Breakdown").getByRole("row").nth(6).scrollIntoViewIfNeeded();
    await page.screenshot({ path: `${process.argv[2]}/usage-rows-light.png` });
  }
  await press(page, link(page, "tools"));
  await region(page, "Build log").waitFor();
  await review(page, "template");
  await page.goBack();
  await press(page, link(page, "docker"));
  await says(page, "A built-in template is built when it is first used.");
});
