// Usage: node terminal.test.ts URL, where URL/stop and URL/start restart the server.

import assert from "node:assert/strict";
import type { Page } from "playwright-core";
import { torpor } from "./browser.ts";
import { button, create, enter, eventually, inBrowser, inspect, link, openTerminal, pressAndConfirm, says, shows, stateIs } from "./suite.ts";

const id = await create("typed");

async function openShell(page: Page): Promise<void> {
  await enter(page, `sandboxes/${id}`);
  await openTerminal(page);
  await page.keyboard.type("kept=$((6 * 7)); echo größe-$kept\n");
  await shows(page, "größe-42");
}

inBrowser("the shell outlasts a restart of the server, a reload and sleep", async (page) => {
  await openShell(page);
  // The terminal answers this question once. A second answer, at the reload, would be typed at the prompt.
  await page.keyboard.type("read -rsd R -p $'\\e[6n'; echo asked-$kept\n");
  await shows(page, "asked-42");

  await fetch(`${process.argv[2]}/stop`);
  await says(page, "Reconnecting to the same shell");
  await page.keyboard.type("echo restarted-$kept\n");
  assert.equal(await (await fetch(`${process.argv[2]}/start`)).text(), "");
  await shows(page, "restarted-42");

  await torpor("hibernate", id);
  await page.reload();
  await says(page, "Your shell sleeps with the sandbox");
  await button(page, "Fill the window").click();
  assert.deepEqual(await page.locator(".filled").boundingBox(), { x: 0, y: 0, width: 1280, height: 800 });
  assert.equal((await inspect(id)).state, "hibernated");
  await page.keyboard.press("Enter");
  await shows(page, "restarted-42");
  await page.keyboard.type("echo reloaded-$kept-$(($(tput lines) > 30))\n");
  await shows(page, "reloaded-42-1");
  assert.doesNotMatch(await page.locator(".xterm-rows").innerText(), /not found|\d+;\d+R/);

  await page.keyboard.press("Shift+Escape");
  await button(page, "Close terminal").and(page.locator(":focus")).waitFor();
  await page.locator(".xterm").click();
  await page.keyboard.type("exit 3\n");
  await says(page, "The shell exited with status 3.");
});

inBrowser("keys arrive once and in order, through cuts and under a rate quota", async (page) => {
  // One input is lost on its way in, and another's confirmation on its way out.
  const cuts = { in: 0, out: 0 };
  await page.routeWebSocket(/terminal/, (client) => {
    const server = client.connectToServer();
    let [inputs, open] = [0, true];
    const cut = (way: "in" | "out"): void => {
      cuts[way]++;
      open = false;
      void Promise.all([client.close(), server.close()]);
    };
    client.onMessage((message) => {
      if (open && String(message).includes('"data"') && ++inputs === 2 && cuts.in === 0) cut("in");
      else if (open) server.send(message);
    });
    server.onMessage((message) => {
      if (open && String(message).includes('"written"') && cuts.in > cuts.out) cut("out");
      else if (open) client.send(message);
    });
  });
  await torpor("quota", "set", "default", "--rate", "5");
  await enter(page, `sandboxes/${id}`);
  await openTerminal(page);
  const text = Array.from({ length: 16 }, (_, i) => i).join("-");
  await page.keyboard.type(`echo ${text} >>typed; stty -echo; echo paste-$((6 * 7)); cat >pasted; echo done-$((6 * 7))\n`);
  const pasted = `${text} ü\n`.repeat(1500);
  await shows(page, "paste-42");
  await page.evaluate(`{
    const clipboardData = new DataTransfer();
    clipboardData.setData("text/plain", ${JSON.stringify(pasted)});
    document.activeElement.dispatchEvent(new ClipboardEvent("paste", { clipboardData }));
  }`);
  await page.keyboard.press("Control+d");
  await shows(page, "done-42");
  await torpor("quota", "set", "default", "--rate", "none");
  assert.equal(await torpor("exec", id, "--", "cat typed pasted"), `${text}\n${pasted}`.trim());
  assert.deepEqual(cuts, { in: 1, out: 1 });
});

inBrowser("Ctrl-C ends a flood with little of it left to draw", async (page) => {
  let [received, receivedAtConfirmation] = [0, 0];
  page.on("websocket", (socket) => socket.on("framereceived", ({ payload }) => {
    const event = JSON.parse(String(payload));
    if (event.type === "output") received = event.offset;
    if (event.type === "written") receivedAtConfirmation = received;
  }));
  await openShell(page);
  await page.keyboard.type("PS1='over-$kept '; yes $(seq -s - 30)\n");
  await eventually(async () => assert.ok(received > 2 << 20));
  await page.keyboard.press("Control+c");
  await shows(page, "over-42");
  // The sandbox keeps 1 MiB of output.
  assert.ok(received - receivedAtConfirmation < 2 << 20, `${received - receivedAtConfirmation} bytes followed Ctrl-C`);
});

inBrowser("seven terminals leave every tab alive, and a shell that was left can be taken up", async (page) => {
  await openShell(page);
  for (let i = 0; i < 6; i++) {
    const tab = await page.context().newPage();
    await enter(tab, `sandboxes/${id}`);
    await openTerminal(tab);
  }
  await torpor("pause", id);
  for (const tab of page.context().pages()) await stateIs(tab, "paused");
  for (const tab of page.context().pages().slice(1)) await tab.close();

  await page.keyboard.type("echo pid-$$-\n");
  const pid = /pid-(\d+)-/.exec(await page.locator(".xterm-rows").getByText(/pid-\d+-/).innerText())?.[1] ?? "";
  await page.evaluate(`sessionStorage.removeItem("torpor.shell.${id}")`);
  await link(page, "Commands").click();
  await page.reload();
  await button(page, "List commands").click();
  await button(page.getByRole("row").filter({ has: page.getByRole("cell", { name: pid, exact: true }) }), "Attach").click();
  await shows(page, `pid-${pid}-`);
  await page.keyboard.type("echo again-$kept\n");
  await shows(page, "again-42");
  await button(page, "Close terminal").click();
  await eventually(async () => void (await torpor("exec", id, "--", `test ! -e /proc/${pid}`)));
});

inBrowser("a rollback and a reboot report success", async (page) => {
  await torpor("snapshot", "create", id, "--name", "before");
  await enter(page, `sandboxes/${id}`);
  for (const [name, report] of [["Roll back", "Rolled back to before."], ["Reboot", "Rebooted."]] as const) {
    await openTerminal(page);
    await pressAndConfirm(page, name);
    await says(page, report);
    await says(page, "The shell ended with the other processes");
    assert.doesNotMatch(await page.locator("main").innerText(), /crash|\bfault|failed|cut off/i);
  }
});
