// What an operator does in the dashboard. Each change is checked through the CLI.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { torpor } from "./browser.ts";
import {
  button, dialog, downloadBy, enter, eventually, field, fill, inBrowser, inspect, link, pressAndConfirm, region, row, says, shows, stateIs,
} from "./suite.ts";

const markup = `<img src=x onerror="alert(1)">`;
const formula = '=HYPERLINK("x");+1';

inBrowser("a secret and a volume go into a new sandbox, which is then edited", async (page) => {
  const form = dialog(page);
  await enter(page, "secrets");
  await button(page, "New secret").click();
  await fill(form, { Name: "github", Value: "first" });
  await page.keyboard.press("Enter");
  await button(row(page, "github"), "Replace").click();
  await fill(form, { Value: "second" });
  await page.keyboard.press("Enter");
  await row(page, "github").getByRole("cell", { name: "2", exact: true }).waitFor();

  await link(page, "Volumes").click();
  await button(page, "New volume").click();
  await fill(form, { Name: "shared", Size: "1 GiB" });
  await page.keyboard.press("Enter");
  await row(page, "shared").getByText("1 GiB").waitFor();

  await link(page, "Sandboxes").click();
  await button(page, "New sandbox").click();
  for (const noun of ["secret", "label", "volume"]) await button(form, `Add a ${noun}`).click();
  await fill(form, {
    Name: "made", Template: "base", CPUs: "1", Memory: "512", "Pause after": "never", Allow: "pypi.org, *.github.com",
    "Secret variable": "GH_TOKEN", "Secret name": "github", "Secret hosts": "api.github.com",
    "Label key": "note", "Label value": markup, "Volume path": "/data", "Volume name": "shared",
  });
  await form.getByRole("checkbox").check();
  await button(form, "Create").click();
  await form.getByRole("alert").getByText("Memory must be a size such as").waitFor();
  await fill(form, { Memory: "512 MiB", "Delete after": "soon" });
  await button(form, "Create").click();
  await form.getByRole("alert").getByText("soon").waitFor();
  await fill(form, { "Delete after": "7d" });
  await button(form, "Create").click();
  await stateIs(page, "running");
  const made = await inspect("made");
  assert.deepEqual(
    [made.resources.cpus, made.resources.memoryBytes, made.policy.autoPause, made.policy.autoDelete, made.labels, made.volumes[0].path],
    [1, 512 << 20, "never", "7d", { note: markup }, "/data"]);
  assert.deepEqual([made.egress.noInternet, made.egress.allow.toSorted()], [true, ["*.github.com", "pypi.org"]]);
  assert.deepEqual(made.secrets, [{ variable: "GH_TOKEN", secret: "github", hosts: ["api.github.com"] }]);

  await button(page, "Edit").click();
  await torpor("update", "made", "--label", "meanwhile=kept", "--auto-delete", "9d");
  await fill(form, { Memory: "1 GiB", "Hibernate after": "2h", "Label key": "sum", "Label value": formula });
  await button(form, "Save").click();
  await says(page, "Saved.");
  const { resources, policy, labels } = await inspect("made");
  assert.deepEqual([resources.memoryBytes, policy.hibernateAfter, policy.autoDelete, labels], [1 << 30, "2h", "9d", { meanwhile: "kept", sum: formula }]);
});

inBrowser("ports, commands, files, the diff and connections", async (page) => {
  await torpor("exec", "made", "-d", "--", "python3 -m http.server 8000");
  await torpor("exec", "made", "--", "mkdir work; getent hosts refused.test; until curl -so /dev/null localhost:8000; do sleep 0.1; done");
  await enter(page, "sandboxes/made?tab=files");
  await button(page, "List files").click();
  await button(page, "work/").click();
  await says(page, "This folder is empty");
  const [name, buffer] = [`${markup} & ü#?.bin`, randomBytes(300_000)];
  const upload = (content: Buffer) => field(page, "Files to upload").setInputFiles({ name, mimeType: "text/html", buffer: content });
  await upload(Buffer.from("old"));
  await row(page, name).waitFor();
  await upload(buffer);
  await button(dialog(page), "Replace").click();
  await row(page, name).getByText("293 KiB").waitFor();
  assert.deepEqual(await downloadBy(page, button(row(page, name), "Download")), buffer);
  await button(page, "Up").click();
  assert.ok((await downloadBy(page, button(row(page, "work/"), "Download"))).includes(buffer), "the folder's tar holds the file");

  await link(page, "Diff").click();
  await row(page, `/home/user/work/${name}`).getByText("added").waitFor();

  await link(page, "Ports").click();
  await button(page, "List ports").click();
  const [tab] = await Promise.all([page.context().waitForEvent("page"), link(page, await torpor("url", "made", "8000")).click()]);
  await says(tab, "Directory listing");
  await tab.close();
  await field(page, "Port").fill("3000");
  await button(page, "Get link").click();
  await link(page, await torpor("url", "made", "3000")).waitFor();

  await link(page, "Commands").click();
  await button(page, "List commands").click();
  await pressAndConfirm(page, "Stop", row(page, "http.server 8000"));
  await eventually(async () => void (await torpor("exec", "made", "--", "! curl -s localhost:8000")));

  await link(page, "Connections").click();
  await row(page, "refused.test").first().getByText("refused", { exact: true }).waitFor();
});

inBrowser("a named snapshot starts a sandbox, and the list sorts and acts on several", async (page) => {
  const form = dialog(page);
  await enter(page, "sandboxes/made");
  await button(page, "Snapshot").click();
  await fill(form, { Name: "ready" });
  await page.keyboard.press("Enter");
  await says(page, "Took snapshot ready.");
  await link(page, "Snapshots").click();
  await button(row(page, "ready"), "Start from").click();
  await fill(form, { Name: "made" });
  await page.keyboard.press("Enter");
  await form.getByRole("alert").getByText("already exists").waitFor();
  await fill(form, { Name: "started", "Pause after": "never" });
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "started" }).waitFor();
  await torpor("exec", "started", "--", "test -d work");

  await link(page, "Sandboxes").click();
  for (const order of [["made", "started"], ["started", "made"]]) {
    await button(page, "Sandbox").click();
    await eventually(async () => assert.deepEqual(await page.locator("tbody a").allTextContents(), order));
  }
  await field(page, "Select all on this page").check();
  for (const name of ["Hibernate", "Resume", "Pause"]) {
    await row(page, "started").getByText(name === "Resume" ? "hibernated" : "running").waitFor();
    await row(page, "made").getByText(name === "Resume" ? "hibernated" : "running").waitFor();
    await button(page, name).click();
    await says(page, `${name}d 2 sandboxes.`);
  }
  await field(page, "Select made").uncheck();
  await pressAndConfirm(page, "Delete");
  await says(page, "Deleted 1 sandbox.");
  assert.equal((await inspect("made")).state, "paused");
  await assert.rejects(inspect("started"));
});

inBrowser("usage has dates, and a cost in each row", async (page) => {
  await enter(page, "usage?range=0");
  await row(page, "made").getByRole("cell", { name: /^\$0\.\d*[1-9]/ }).waitFor();
  await field(page, "Group by label").fill("sum");

  await field(page, "Through").fill("2020-01-01");
  await says(page, "No usage in this time");
  const today = new Date().toISOString().slice(0, 10);
  await field(page, "Through").fill(today);
  await page.getByRole("cell", { name: formula }).waitFor();
  await field(page, "Through").fill("");
  await field(page, "From").fill("2999-01-01");
  await says(page, "No usage in this time");
});

inBrowser("a template's build log, keys, quotas and workers", async (page) => {
  const form = dialog(page);
  await enter(page, "templates");
  await button(page, "Build a template").click();
  await fill(form, { Name: "broken", Dockerfile: "FROM base\nRUN echo \"<b>$((6 * 7))</b>\"; sleep 600" });
  await button(form, "Build").click();
  await region(page, "Build log").getByText("<b>42</b>").waitFor();
  await button(page, "Cancel build").click();
  await region(page, "Builds").getByText("failed", { exact: true }).waitFor();
  assert.equal(await region(page, "Build log").getByText("<b>42</b>").count(), 1);
  await pressAndConfirm(page, "Delete");
  await page.getByRole("heading", { name: "Not found" }).waitFor();

  await link(page, "Keys").click();
  await button(page, "New key").click();
  await fill(form, { Name: "ci", Team: "research" });
  await page.keyboard.press("Enter");
  const headers = { "X-API-Key": await field(page, "The new key").inputValue() };
  const teams = (): Promise<Response> => fetch(`${process.env.TORPOR_URL}/torpor/v1/teams`, { headers });
  await button(form, "Done").click();
  await button(row(page, "research"), "Edit quota").click();
  await fill(form, { "Awake sandboxes": "20", Memory: "8 GiB" });
  await page.keyboard.press("Enter");
  await row(page, "research").getByText("of 8 GiB").waitFor();
  assert.match(await (await teams()).text(), /"quota":{"awake":20,"cpus":0,"memoryBytes":8589934592,/);
  await pressAndConfirm(page, "Revoke", row(page, "research"));
  await row(page, "research").getByText("Revoked").waitFor();
  assert.equal((await teams()).status, 401);

  await link(page, "Workers").click();
  await says(page, "This server is one machine");
});

inBrowser("a terminal gives up on a connection that is silent", async (page) => {
  let sockets = 0;
  await page.routeWebSocket(/terminal/, (client) => sockets++ > 0 && client.connectToServer());
  await enter(page, "sandboxes/made");
  await button(page, "Open terminal").click();
  await page.locator(".xterm textarea:focus").waitFor({ state: "attached" });
  await page.keyboard.type("echo held-$((6 * 7))\n");
  await shows(page, "held-42");
  assert.equal(sockets, 2);
});

inBrowser("a snapshot, a secret and a volume are removed", async (page) => {
  await enter(page, "volumes");
  await pressAndConfirm(page, "Delete");
  await page.getByRole("alert").getByText("Delete failed").waitFor();
  await torpor("rm", "made");
  for (const [name, verb] of [["Snapshots", "Remove"], ["Volumes", "Delete"], ["Secrets", "Delete"]] as const) {
    await link(page, name).click();
    await page.getByRole("heading", { name }).waitFor();
    await pressAndConfirm(page, verb);
    await says(page, `No ${name.toLowerCase()}`);
  }
});
