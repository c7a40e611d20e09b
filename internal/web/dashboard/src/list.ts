// The live list of sandboxes.

import { call } from "./api.ts";
import { h, show } from "./dom.ts";
import { messageOf, sentence, size } from "./format.ts";
import { alertBox, keepCurrent, type Page } from "./page.ts";
import type { Sandbox, State, StateTotal } from "./types.ts";
import { badge, button, card, empty, sandboxHref, table, tags, when } from "./widgets.ts";

const pageSize = 200;

const holdings: [State, (total: StateTotal) => string][] = [
  ["running", (total) => `${total.cpus} vCPU, up to ${size(total.memoryBytes)}`],
  ["paused", () => "No CPU, still in memory"],
  ["hibernated", (total) => `Disk only: ${size(total.storedBytes)}`],
  ["expired", () => "Kept until recovered or deleted"],
];

interface SandboxList {
  sandboxes: Sandbox[];
  nextCursor?: string;
}

export function listPage(page: Page): void {
  document.title = "Sandboxes · Torpor";
  const search = h("input", { type: "search", placeholder: "Filter by name, id or label=value", "aria-label": "Filter" });
  const tiles = h("div", { class: "tiles", role: "group", "aria-label": "Show one state" });
  const results = h("div", {}, h("p", { class: "empty" }, "Loading…"));
  const failure = alertBox();
  page.main.append(
    h("div", { class: "row spread" }, h("h1", {}, "Sandboxes"), page.caller.role !== "read-only" && createButton(page, failure)),
    failure, tiles, card("Newest first", search, results));

  let state: State | undefined;
  let cursors: string[] = [];
  const text = (): string => search.value.trim();
  // The server finds labels among all sandboxes. Other text is looked for in the page that is shown.
  const label = (): string | undefined => (/^[^=]+=./.test(text()) ? text() : undefined);

  const refresh = keepCurrent(page, 2, () => Promise.all([
    call<{ states: StateTotal[] }>("/usage/states", { signal: page.signal }),
    call<SandboxList>("/sandboxes", { signal: page.signal, query: { state, label: label(), limit: pageSize, cursor: cursors.at(-1) } }),
  ]), ([totals, list]) => {
    show(tiles, holdings.map(([each, describe]) => stateTile(each, totals.states, describe)));
    const shown = list.sandboxes.filter((sb) => label() || matches(sb, text().toLowerCase()));
    show(results, shown.length > 0 ? sandboxTable(shown) : nothing(), pager(list.nextCursor));
  });
  search.oninput = () => turnTo(label() ? [] : cursors);

  function turnTo(next: string[]): void {
    cursors = next;
    void refresh();
  }

  function stateTile(each: State, totals: StateTotal[], describe: (total: StateTotal) => string): Node {
    const total = totals.find((candidate) => candidate.state === each);
    const click = (): void => {
      state = state === each ? undefined : each;
      turnTo([]);
    };
    return h("button", { class: `card tile ${each}`, "aria-pressed": String(state === each), click },
      h("span", { class: "key muted" }, sentence(each)),
      h("span", { class: "figure" }, (total?.sandboxes ?? 0).toLocaleString()),
      h("span", { class: "muted small" }, total ? describe(total) : "None"));
  }

  function nothing(): Node {
    if (state || text() || cursors.length > 0) return empty("No sandbox here matches", "Clear the filter, or press the chosen state again.");
    return empty("No sandboxes yet", "Make one from a terminal or an E2B program, and it will appear here.", "torpor create --name demo");
  }

  function pager(next: string | undefined): Node | undefined {
    if (!next && cursors.length === 0) return undefined;
    return h("div", { class: "row" },
      button("Newer", () => turnTo(cursors.slice(0, -1)), { off: cursors.length === 0 }),
      button("Older", () => turnTo([...cursors, next ?? ""]), { off: !next }),
      h("span", { class: "muted small" }, `Page ${cursors.length + 1}. Names and ids are matched within the page.`));
  }
}

function createButton(page: Page, failure: HTMLElement): Node {
  const control = button("New sandbox", async () => {
    if (control.ariaDisabled) return;
    control.ariaDisabled = "true";
    try {
      const created = await call<Sandbox>("/sandboxes", { method: "POST", json: {} });
      if (!page.signal.aborted) location.hash = sandboxHref(created.id);
    } catch (error) {
      failure.textContent = messageOf(error);
    }
    control.ariaDisabled = null;
  }, { style: "primary" });
  return control;
}

function matches(sb: Sandbox, text: string): boolean {
  const labels = Object.entries(sb.labels).map((pair) => pair.join("="));
  return [sb.id, sb.name, sb.template, ...labels].some((field) => field?.toLowerCase().includes(text));
}

function sandboxTable(sandboxes: Sandbox[]): Node {
  return table("Sandboxes", ["Sandbox", "State", "Since", "Template", "Size", "Labels", "Last used", "Deletion"], sandboxes.map((sb) => h("tr", {},
    h("td", {}, h("a", { href: sandboxHref(sb.id) }, sb.name ?? sb.id), sb.name && h("div", { class: "muted" }, h("code", {}, sb.id))),
    h("td", {}, badge(sb.state), sb.problem && h("div", { class: "failed small", title: sb.problem }, "has a problem")),
    h("td", {}, when(sb.stateSince), h("span", { class: "muted" }, ` · ${sb.cause}`)),
    h("td", {}, sb.template),
    h("td", {}, `${sb.resources.cpus} vCPU · ${size(sb.resources.memoryBytes)}`),
    h("td", { class: "wrap" }, tags(sb.labels)),
    h("td", {}, when(sb.lastUsedAt)),
    h("td", {}, sb.deleteAt ? when(sb.deleteAt) : h("span", { class: "muted" }, "never")))));
}
