// The commands that run in a sandbox.

import { Actions } from "../actions.ts";
import { call, route, send, timeouts } from "../api.ts";
import { h } from "../dom.ts";
import type { Page } from "../page.ts";
import type { Command } from "../types.ts";
import { actionsHead, button, card, clipped, empty, rowActions, table, tableRow, wrapped } from "../widgets.ts";
import { maxRows, OnRequest, overflow, type Tab } from "./tab.ts";

const maxLineLength = 400;

/** The list does not say which commands have a terminal. A shell that was given no script most likely does. */
const isShell = ({ args: [program = "", ...rest] }: Command): boolean => /(^|\/)\w*sh$/.test(program) && rest.every((arg) => /^-[il]+$/.test(arg));

export function commandsTab(page: Page, id: string, attach: (pid: number) => void): Tab {
  const actions = new Actions(page, () => list.load());

  function row(command: Command): Node {
    const line = command.args.join(" ").slice(0, maxLineLength);
    const signal = (name: string) => () => send("POST", route`/sandboxes/${id}/commands/${command.pid}/signal`, { signal: name });
    return tableRow(String(command.pid), String(command.pid), wrapped(h("code", {}, line)), command.cwd ? clipped(command.cwd) : h("span", { class: "muted" }, "default"), rowActions(
      isShell(command) && button("Attach", () => attach(command.pid), { style: "quiet", title: "Show it in the terminal" }),
      actions.buttons(
        { name: "Stop", style: "quiet", ask: [`Stop command ${command.pid}?`, "It and all that it started are sent SIGTERM."], run: signal("TERM") },
        { name: "Kill", style: "quiet", ask: [`Kill command ${command.pid}?`, "It and all that it started end at once."], run: signal("KILL") })));
  }

  const list: OnRequest = new OnRequest("commands", async () => {
    const { commands } = await call<{ commands: Command[] }>(route`/sandboxes/${id}/commands`, { signal: page.signal, timeout: timeouts.work });
    if (commands.length === 0) return empty("No command is running", "Those started through the API, the CLI or a terminal are listed here.");
    return [table("Commands", ["PID", "Command", "Folder", actionsHead()], commands.slice(0, maxRows).map(row)), overflow(commands.length, "")];
  });
  return list.tab(h("div", {}, actions.element, card("Running commands", list.control, list.element)));
}
