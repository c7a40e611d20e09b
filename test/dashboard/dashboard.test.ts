import assert from "node:assert/strict";
import { operatorKey, origin, signIn, torpor } from "./browser.ts";
import { audit, button, create, enter, inBrowser, link, region, says, stateIs, tabTo, visit } from "./suite.ts";

inBrowser("signing in, and the pages of a new server", async (page) => {
  await page.goto(origin);
  await page.getByLabel("API key").fill("e2b_wrong");
  await page.keyboard.press("Enter");
  await page.getByRole("alert").getByText("not a key of this server").waitFor();
  await audit(page);

  await signIn(page, `export TORPOR_API_KEY='${operatorKey}'`);
  await page.getByText("No sandboxes yet").waitFor();
  await page.getByRole("link", { name: "Usage" }).click();
  await page.getByText("No usage in this time").waitFor();
  await visit(page, "sandboxes/nobody");
  await page.getByText("Your team has no sandbox “nobody”").waitFor();

  await button(page, "Theme: auto").click();
  await button(page, "Theme: light").click();
  await page.reload();
  await button(page, "Theme: dark").waitFor();
  assert.equal(await page.evaluate("getComputedStyle(document.documentElement).colorScheme"), "dark");

  await button(page, "Sign out").click();
  await page.reload();
  await page.getByLabel("API key").waitFor();
});

inBrowser("the list is live, and looking at any page wakes nothing", async (page) => {
  await enter(page, "sandboxes");
  const markup = `<img src=x onerror="alert(1)">`;
  const id = await create("watched", "--label", `note=${markup}`, "--auto-delete", "30d");
  const row = page.getByRole("row").filter({ hasText: id });
  await row.getByText("running").waitFor();
  await row.getByText(`note=${markup}`).waitFor();

  await torpor("exec", id, "--", "python3 -c 'for i in range(10_000_000): pass'");
  await torpor("pause", id);
  await torpor("hibernate", id);
  const events = await torpor("events", id, "--json");
  await row.getByText("hibernated").waitFor();
  await audit(page);
  await page.getByLabel("Search").fill("note=other");
  await page.getByText("No sandbox matches").waitFor();
  await page.getByLabel("Search").fill("WATCH");

  await tabTo(page, row.getByRole("link"));
  await page.keyboard.press("Enter");
  await stateIs(page, "hibernated");
  const chart = region(page, "States and CPU");
  for (const state of ["running", "paused", "hibernated"]) assert.equal(await chart.locator(`svg .${state}`).count(), 1, state);
  assert.ok(((await chart.locator("svg .cpu").boundingBox())?.height ?? 0) > 2, "the work is drawn");
  await tabTo(page, chart.getByRole("group", { name: "Timeline" }));
  await page.keyboard.press("Home");
  await chart.getByText(/running · CPU [\d.]+% · .* resident/).waitFor();
  assert.deepEqual(await region(page, "Events").locator("tbody td:nth-child(2)").allTextContents(), ["hibernate", "pause", "create"]);
  const { deleteAt } = JSON.parse(await torpor("inspect", id, "--json"));
  await region(page, "Details").locator(`time[datetime="${deleteAt}"]`).getByText(/in (29d 23h|30d)/).waitFor();
  await audit(page);

  for (const [tab, text] of [["Ports", "Wake and list ports"], ["Commands", "Wake and list commands"], ["Files", "Wake and list files"],
    ["Diff", "As of"], ["Connections", "No connections"]] as const) {
    await link(page, tab).click();
    await says(page, text);
  }

  await page.getByRole("link", { name: "Usage" }).click();
  for (const name of ["Wall time", "Awake", "Busy"]) await region(page, "Where the time went").locator(".bars").getByText(name, { exact: true }).waitFor();
  const bills = region(page, "What this would cost").locator(".bill");
  assert.deepEqual(await bills.locator("h3").allTextContents(), ["By the running second (E2B)", "By active CPU (Vercel)", "Flat with paused storage (Prized)"]);
  const printed = [...(await torpor("cost")).matchAll(/^\S+ +(\$[\d.]+)/gm)].map((match) => match[1]);
  assert.deepEqual(await bills.locator(".figure").allTextContents(), printed);
  await page.getByLabel("Group by label").fill("note");
  await page.getByRole("cell", { name: markup }).waitFor();
  await audit(page);

  assert.equal(await torpor("events", id, "--json"), events);
});

inBrowser("the buttons drive a sandbox through its life", async (page) => {
  const id = await create("driven");
  await enter(page, "sandboxes/driven");
  for (const [name, state] of [["Pause", "paused"], ["Hibernate", "hibernated"], ["Resume", "running"]] as const) {
    await tabTo(page, button(page, name).and(page.locator(":not([aria-disabled])")));
    await page.keyboard.press("Enter");
    await stateIs(page, state);
    assert.equal(JSON.parse(await torpor("inspect", id, "--json")).state, state);
  }

  await button(page, "Snapshot").click();
  await button(page, "Take snapshot").click();
  await button(page, "Roll back").waitFor();
  await torpor("exec", id, "--", "touch regretted");
  await button(page, "Roll back").click();
  await button(page.getByRole("dialog"), "Roll back").click();
  await region(page, "Snapshots").getByText("· rollback").waitFor();
  await torpor("exec", id, "--", "test ! -e regretted");

  await button(page, "Fork").click();
  await torpor("rm", await page.getByRole("status").getByRole("link").innerText());

  // Enter alone must not delete.
  await button(page, "Delete").click();
  await page.keyboard.press("Enter");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await torpor("inspect", id);
  await button(page, "Delete").click();
  await button(page.getByRole("dialog"), "Delete").click();
  await stateIs(page, "deleted");
  await region(page, "Events").getByRole("cell", { name: "delete", exact: true }).waitFor();
  assert.equal(await region(page, "Snapshots").getByRole("listitem").count(), 2);
});

inBrowser("a read-only key, a lost connection and a revoked key", async (page) => {
  const id = await create("guarded");
  const { id: keyID, secret } = JSON.parse(await torpor("key", "create", "--role", "read-only", "--json"));
  await enter(page, `sandboxes/${id}`, secret);
  await page.getByText("This key can look, but not change anything.").waitFor();
  assert.equal(await page.getByRole("button", { name: /Delete|Pause|Edit|terminal/ }).count(), 0);

  const notice = page.getByRole("alert").getByText(/The server cannot be reached.*stale/);
  await page.context().setOffline(true);
  await notice.waitFor();
  await stateIs(page, "running");
  await page.context().setOffline(false);
  await notice.waitFor({ state: "detached" });

  await torpor("key", "revoke", keyID);
  await page.getByText("That key no longer works").waitFor();
});
