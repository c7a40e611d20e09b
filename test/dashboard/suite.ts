// What the browser tests share. A server's tests run one after another.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import axe from "axe-core";
import type { Locator, Page } from "playwright-core";
import { launch, operatorKey, origin, torpor } from "./browser.ts";

/** Only ends a test that hangs. */
const patienceMs = 120_000;

const browser = await launch();
after(() => browser.close());

/** Every test also fails on a script error, a breach of the page's policy, or a request to another host. */
export function inBrowser(name: string, body: (page: Page) => Promise<void>): void {
  test(name, async () => {
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ignoreHTTPSErrors: true });
    context.setDefaultTimeout(patienceMs);
    const page = await context.newPage();
    const problems: string[] = [];
    page.on("pageerror", (error) => problems.push(error.message));
    page.on("console", (message) => message.type() === "error" && !/^(Failed to load resource|WebSocket connection to .* failed)/.test(message.text()) && problems.push(message.text()));
    page.on("request", (request) => new URL(request.url()).origin !== origin && problems.push(`asked for ${request.url()}`));
    try {
      await body(page);
    } catch (error) {
      console.log((await page.locator("body").innerText()).slice(0, 6000));
      throw error;
    } finally {
      await context.close();
    }
    assert.deepEqual(problems, []);
  });
}

/** Checks contrast, names and roles, in both themes. */
export async function audit(page: Page): Promise<void> {
  await page.evaluate(axe.source);
  const backgrounds = new Set<string>();
  for (const colorScheme of ["dark", "light"] as const) {
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate<axe.AxeResults>("axe.run({ resultTypes: ['violations'], preload: false })");
    assert.deepEqual(violations.flatMap(({ id, nodes }) => nodes.map((node) => `${colorScheme} ${id}: ${node.html} ${node.failureSummary}`)), []);
    backgrounds.add(await page.evaluate<string>("getComputedStyle(document.body).backgroundColor"));
  }
  assert.equal(backgrounds.size, 2);
}

/** Reaches a control with Tab alone. */
export async function tabTo(page: Page, target: Locator): Promise<void> {
  await target.waitFor();
  for (let presses = 0; (await target.and(page.locator(":focus")).count()) === 0; presses++) {
    assert.ok(presses < 60, `Tab never reaches ${target}`);
    await page.keyboard.press("Tab");
  }
}

export const button = (page: Page | Locator, name: string): Locator => page.getByRole("button", { name, exact: true });
export const region = (page: Page, name: string): Locator => page.getByRole("region", { name, exact: true });
export const stateIs = (page: Page, state: string): Promise<void> => page.getByRole("status", { name: "State" }).getByText(state).waitFor();
export const visit = (page: Page, path: string): Promise<unknown> => page.goto(`${origin}/dashboard/#/${path}`);
export const create = (name: string, ...flags: string[]): Promise<string> => torpor("create", "--name", name, "--auto-pause", "never", ...flags);

export const dialog = (page: Page): Locator => page.getByRole("dialog");
export const field = (within: Page | Locator, label: string): Locator => within.getByLabel(label, { exact: true });
export const link = (within: Page | Locator, name: string): Locator => within.getByRole("link", { name, exact: true });
export const row = (page: Page, text: string): Locator => page.getByRole("row").filter({ hasText: text });
export const says = (page: Page, text: string | RegExp): Promise<void> => page.getByText(text).first().waitFor();
export const shows = (page: Page, text: string): Promise<void> => page.locator(".xterm-rows").getByText(text).first().waitFor();
export const inspect = async (ref: string) => JSON.parse(await torpor("inspect", ref, "--json"));

/** Opens a page with a key that the tab already holds. */
export async function enter(page: Page, path: string, key = operatorKey): Promise<void> {
  await page.addInitScript(`if (location.origin === "${origin}") sessionStorage.setItem("torpor.key", ${JSON.stringify(key)})`);
  await visit(page, path);
}

/** Presses a button, and then the one of the same name in the question that follows. */
export async function pressAndConfirm(page: Page, name: string, within: Page | Locator = page): Promise<void> {
  await button(within, name).click();
  await button(dialog(page), name).click();
}

export async function fill(within: Locator, values: Record<string, string>): Promise<void> {
  for (const [label, value] of Object.entries(values)) await field(within, label).and(within.locator("input, textarea")).last().fill(value);
}

export async function openTerminal(page: Page): Promise<void> {
  await button(page, "Open terminal").click();
  await shows(page, "$");
}

export async function downloadBy(page: Page, control: Locator): Promise<Buffer> {
  const [download] = await Promise.all([page.waitForEvent("download"), control.click()]);
  return readFile(await download.path());
}

/** Repeats a check until it passes. */
export async function eventually(check: () => Promise<void>): Promise<void> {
  for (const deadline = Date.now() + patienceMs; ; await setTimeout(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Nothing may stick out of the window or of a table's card. */
export async function assertFits(page: Page): Promise<void> {
  const wide = `[document.documentElement, ...document.querySelectorAll(".scroll, dialog")].filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.ariaLabel ?? "the page")`;
  assert.deepEqual(await page.evaluate(wide), []);
}

/** Checks a page, and saves it in both themes in the folder that the first argument names. */
export async function review(page: Page, name: string): Promise<void> {
  for (const colorScheme of ["dark", "light"] as const) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.argv[2]}/${name}-${colorScheme}.png` });
  }
  await assertFits(page);
  await audit(page);
}
