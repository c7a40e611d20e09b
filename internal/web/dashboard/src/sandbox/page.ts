// One sandbox's page: its heading, its buttons and its tabs. Only a press or a key can wake it.

import { Actions } from "../actions.ts";
import { hrefWith, onParams, param, setParams } from "../address.ts";
import { call, ifMissing, route } from "../api.ts";
import { type Child, h, show } from "../dom.ts";
import { sentence } from "../format.ts";
import { keepCurrent, type Page } from "../page.ts";
import { TerminalCard } from "../terminal/card.ts";
import type { Sandbox, UsageReport } from "../types.ts";
import { badge, empty, loading, tags, when } from "../widgets.ts";
import { sandboxActions } from "./changes.ts";
import { commandsTab } from "./commands.ts";
import { connectionsTab } from "./connections.ts";
import { diffTab } from "./diff.ts";
import { filesTab } from "./files.ts";
import { overviewTab } from "./overview.ts";
import { portsTab } from "./ports.ts";
import type { Tab } from "./tab.ts";

interface Subject {
  id: string;
  name: string;
  /** Absent once it is deleted. Its history stays. */
  sandbox?: Sandbox;
}

async function find(ref: string, team: string, signal: AbortSignal): Promise<Subject | undefined> {
  const sandbox = await call<Sandbox>(route`/sandboxes/${ref}`, { signal }).catch(ifMissing);
  if (sandbox) return { id: sandbox.id, name: sandbox.name ?? sandbox.id, sandbox };
  // Once it is deleted, only the meter knows its name. The meter also shows an operator the sandboxes of other teams.
  const row = (await call<UsageReport>("/usage", { signal, query: { sandbox: ref } }).catch(ifMissing))?.rows[0];
  return row?.sandbox?.team === team ? { id: row.key, name: row.sandbox.name ?? row.key } : undefined;
}

export function sandboxPage(page: Page, ref: string): void {
  const actions = new Actions(page, () => refresh());
  const terminal = new TerminalCard(page);
  const heading = h("div", { class: "stack" }, loading());
  const links = h("nav", { class: "tabs", "aria-label": "Views of the sandbox" });
  const body = h("div", {});
  page.main.append(heading, actions.element, links, body);

  /** The command that the terminal is to show, once its tab is drawn. */
  let attaching: number | undefined;
  const attach = (pid: number): void => {
    attaching = pid;
    setParams({ tab: "" });
  };
  const makers: Record<string, (id: string) => Tab> = {
    overview: (id) => overviewTab(id, actions, terminal.element),
    ports: (id) => portsTab(page, id),
    commands: (id) => commandsTab(page, id, attach),
    files: (id) => filesTab(page, id),
    diff: (id) => diffTab(page, id),
    connections: connectionsTab,
  };
  /** A tab is kept once it is made, so that the terminal and what was asked for outlast a look at another. */
  const tabs = new Map<string, Tab>();
  let last: Subject | undefined;

  const offered = ({ sandbox }: Subject): string[] => (sandbox && page.canChange ? Object.keys(makers) : ["overview", "connections"]);

  async function load(signal: AbortSignal): Promise<() => void> {
    // Once found, it is followed by id, since its name can change or pass to another.
    const subject = await find(last?.id ?? ref, page.caller.team, signal);
    if (!subject) return notFound;
    const chosen = offered(subject).find((name) => name === param("tab")) ?? "overview";
    const tab = tabs.get(chosen) ?? makers[chosen]?.(subject.id);
    if (tab) tabs.set(chosen, tab);
    const drawTab = await tab?.load(subject.sandbox, signal);
    return () => {
      if (tab && !tab.element.isConnected) body.append(tab.element);
      for (const [name, { element }] of tabs) element.hidden = name !== chosen;
      drawTab?.();
      draw(subject, chosen);
    };
  }

  function notFound(): void {
    document.title = "Not found · Torpor";
    show(heading, h("h1", {}, "Not found"), empty(`Your team has no sandbox “${ref}”`, "Check the address, or sign in with a key of its team."));
  }

  function draw(subject: Subject, chosen: string): void {
    const { sandbox } = subject;
    // A later success, here or elsewhere, makes a failure old news.
    if (sandbox?.state === "running" && last?.sandbox?.state !== "running" && !sandbox.problem) actions.clearFailure();
    last = subject;
    document.title = `${subject.name} · Torpor`;
    const buttons = sandbox && (actions.buttons(...sandboxActions(sandbox)) || h("span", { class: "muted" }, "This key can look, but not change anything."));
    show(heading, h("div", { class: "row spread" }, title(subject), h("div", { class: "row" }, buttons)), sandbox && warnings(sandbox));
    show(links, offered(subject).map((name) =>
      h("a", { href: hrefWith({ tab: name === "overview" ? "" : name }), "aria-current": name === chosen && "page" }, sentence(name))));
    // A screen that is out of sight can be neither measured nor focused.
    if (chosen !== "overview") return;
    terminal.update(sandbox);
    if (attaching) terminal.attach(attaching);
    attaching = undefined;
  }

  const refresh = keepCurrent(page, 2, load, (drawAll) => drawAll());
  onParams(page.signal, () => void refresh());
}

function title({ id, name, sandbox }: Subject): Node {
  return h("div", {},
    h("div", { class: "row" }, h("h1", {}, name), h("span", { role: "status", "aria-label": "State" }, badge(sandbox?.state ?? "deleted"))),
    h("div", { class: "row muted" }, name !== id && h("code", {}, id), sandbox ? h("span", {}, tags(sandbox.labels)) : "Its usage, events and snapshots are kept."));
}

function warnings(sb: Sandbox): Child {
  const warn = (...text: Child[]): Node => h("p", { class: "notice paused" }, text);
  return [
    sb.problem && warn(`Its last change of state failed: ${sb.problem}`),
    sb.state === "expired" && warn("Its timeout has passed. Recover it to use it again", sb.deleteAt && [", or it will be deleted ", when(sb.deleteAt)], "."),
    sb.hold === "max-runtime" && warn("It has used up its max runtime, so requests do not wake it. Resume renews the budget."),
  ];
}
