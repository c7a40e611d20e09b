// The dashboard when the server, the browser or the data is not as it should be.

import assert from "node:assert/strict";
import { rm, writeFile } from "node:fs/promises";
import { torpor } from "./browser.ts";
import { assertFits, button, create, downloadBy, enter, eventually, field, inBrowser, link, region, row, says, stateIs, visit } from "./suite.ts";

const longName = "W".repeat(63);
const longLabels = Array.from({ length: 8 }, (_, i) => ["--label", `${"K".repeat(100)}${i}=${"V".repeat(500)}`]).flat();
await create("needle", "--label", "project=checkout-web", "--label", 'sum==HYPERLINK("x");+1');
const id = await create(longName, "--auto-delete", "30d", ...longLabels);

inBrowser("search covers every page, and filters survive Back", async (page) => {
  // Pages of one sandbox put the older one out of sight.
  await page.route(/v1\/sandboxes\?/, (route) => route.continue({ url: route.request().url().replace(/limit=\d+/, "limit=1") }));
  await enter(page, "sandboxes");
  await row(page, id).waitFor();
  await button(page, "Next").click();
  await link(page, "needle").waitFor();
  await button(page, "Previous").click();
  await row(page, id).waitFor();

  await page.getByRole("button", { name: /^Running/ }).click();
  await field(page, "Search").pressSequentially("ECT=check");
  await link(page, "needle").click();
  await stateIs(page, "running");
  await page.goBack();
  await link(page, "needle").waitFor();
  assert.equal(new URL(page.url()).hash, "#/sandboxes?state=running&search=ECT%3Dcheck");
  assert.equal(await field(page, "Search").inputValue(), "ECT=check");
  await page.getByRole("button", { name: /^Running/, pressed: true }).waitFor();

  await page.goBack();
  await row(page, id).waitFor();
  assert.equal(await field(page, "Search").inputValue(), "");
});

inBrowser("long names and labels hide no column, and times ignore the browser's clock", async (page) => {
  await page.clock.install({ time: Date.now() + 400 * 24 * 3600_000 });
  await enter(page, "sandboxes");
  await row(page, id).getByText(/in (29d 23h|30d)/).waitFor();
  await assertFits(page);
  await link(page, longName).click();
  await region(page, "States and CPU").locator("svg .running").waitFor();
  await assertFits(page);
  await link(page, "Usage").click();
  await row(page, longName).waitFor();
  await assertFits(page);
});

inBrowser("a label that looks like a formula stays text in CSV", async (page) => {
  await enter(page, "usage?label=sum");
  const [heads, ...records] = (await downloadBy(page, button(page, "Download CSV"))).toString().trim().split("\r\n");
  assert.match(heads ?? "", /^"label:sum","sandboxes","cpu_seconds",.*"usd_flat"$/);
  assert.ok(records.some((record) => record.startsWith(`"'=HYPERLINK(""x"");'+1",`)), records.join("\n"));
});

inBrowser("a 503 at load is retried, and a server that hangs makes the page stale", async (page) => {
  await page.clock.install();
  await page.route("**/v1/server", (route) => route.fulfill({ status: 503, json: { message: "the server is starting" } }));
  await enter(page, "sandboxes");
  await says(page, "The server is starting. This page keeps trying.");
  await page.unrouteAll();
  await link(page, "needle").waitFor();

  const notice = page.getByRole("alert").getByText(/did not answer within 10s.*stale/);
  await page.route("**/v1/**", () => undefined);
  await eventually(async () => {
    await page.clock.fastForward(11_000);
    assert.equal(await notice.count(), 1);
  });
  await link(page, "needle").waitFor();
  await page.unrouteAll();
  await page.clock.fastForward(11_000);
  await notice.waitFor({ state: "detached" });
});

inBrowser("an old error clears", async (page) => {
  await torpor("hibernate", "needle");
  await torpor("quota", "set", "default", "--awake", "1");
  await enter(page, "sandboxes/needle");
  await button(page, "Resume").click();
  const failure = page.getByRole("alert").getByText(/Resume failed.*quota/);
  await failure.waitFor();
  await torpor("quota", "set", "default", "--awake", "none");
  await torpor("resume", "needle");
  await stateIs(page, "running");
  assert.equal(await failure.count(), 0);
});

inBrowser("broken rate cards are explained, and another team's sandbox is not found", async (page) => {
  const rates = `${process.env.TORPOR_DATA}/rates.toml`;
  await writeFile(rates, 'version = 1\n[[card]]\nname = "ours"\nper_cpu = 1\n');
  await enter(page, "usage");
  await region(page, "What this would cost").getByText(/There are no prices.*per_cpu/s).waitFor();
  await row(page, "needle").waitFor();
  await rm(rates);

  const { secret } = JSON.parse(await torpor("key", "create", "--team", "other", "--json"));
  const made = await fetch(`${process.env.TORPOR_URL}/torpor/v1/sandboxes`, { method: "POST", headers: { "X-API-Key": secret }, body: "{}" });
  await visit(page, `sandboxes/${((await made.json()) as { id: string }).id}`);
  await page.getByRole("heading", { name: "Not found" }).waitFor();
  assert.equal(await page.getByRole("alert").count(), 0);
});
