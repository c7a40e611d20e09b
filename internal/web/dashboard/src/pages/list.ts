// The live list of sandboxes. The server searches and sorts, so both cover every page.

import { Actions } from "../actions.ts";
import { bindInput, debounced, onParams, param, setParams } from "../address.ts";
import { call } from "../api.ts";
import { type Child, h, show } from "../dom.ts";
import { sentence, size } from "../format.ts";
import { heading, keepCurrent, type Page } from "../page.ts";
import { cursor, pager, pageSize } from "../pager.ts";
import { newSandbox } from "../sandbox/forms.ts";
import type { Sandbox, State, StateTotal } from "../types.ts";
import { badge, clipped, empty, loading, sandboxHref, sizeOf, table, tags, when } from "../widgets.ts";
import { bulkActions } from "./bulk.ts";

const labelsShown = 3;

const holdings: [State, (total: StateTotal) => string][] = [
  ["running", (total) => `${total.cpus} vCPU, up to ${size(total.memoryBytes)}`],
  ["paused", () => "No CPU, still in memory"],
  ["hibernated", (total) => `Disk only: ${size(total.storedBytes)}`],
  ["expired", () => "Kept until recovered or deleted"],
];

/** Each column's head, and the order that a first press gives. */
const columns: [head: string, sort?: string][] = [
  ["Sandbox", "name"], ["State", "state"], ["Since", "-stateSince"], ["Template", "template"], ["Size", "-size"], ["Labels"],
  ["Last used", "-lastUsedAt"], ["Deletion", "deleteAt"],
];

interface SandboxList {
  sandboxes: Sandbox[];
  nextCursor?: string;
}

export function listPage(page: Page): void {
  const actions = new Actions(page, () => refresh());
  const search = h("input", { type: "search", placeholder: "Search names, ids, templates and labels", "aria-label": "Search" });
  const tiles = h("div", { class: "tiles", role: "group", "aria-label": "Show one state" });
  const [pages, bulk] = [h("div", {}), h("div", { class: "row" })];
  const results = h("div", { class: "list" }, loading());
  heading(page, "Sandboxes", undefined, actions.buttons({ name: "New sandbox", style: "primary", run: newSandbox }));
  page.main.append(actions.element, tiles, h("section", { class: "card", "aria-label": "List" }, h("div", { class: "row spread list-tools" }, search, pages, bulk), results));

  let list: SandboxList = { sandboxes: [] };
  /** Holds only rows that are shown, so that nothing unseen is acted on. */
  let selected = new Set<string>();

  const refresh = keepCurrent(page, 2, (signal) => Promise.all([
    call<{ states: StateTotal[] }>("/usage/states", { signal }),
    call<SandboxList>("/sandboxes", { signal, query: { state: param("state"), search: param("search").trim(), sort: param("sort"), limit: pageSize, cursor: cursor() } }),
  ]), ([totals, loaded]) => {
    show(tiles, holdings.map(([state, describe]) => stateTile(state, totals.states, describe)));
    list = loaded;
    select((sb) => selected.has(sb.id));
  });
  bindInput(page.signal, search, "search", { after: "" });
  onParams(page.signal, debounced(refresh));

  function select(wanted: (sb: Sandbox) => boolean): void {
    const chosen = list.sandboxes.filter(wanted);
    selected = new Set(chosen.map((sb) => sb.id));
    show(bulk, page.canChange && h("span", { class: "muted small" }, `${chosen.length} selected`), actions.buttons(...bulkActions(chosen)));
    show(results, list.sandboxes.length > 0 ? sandboxTable() : nothing());
    show(pages, pager(list.nextCursor));
  }

  function sandboxTable(): Node {
    const all = selected.size === list.sandboxes.length;
    const box = (label: string, checked: boolean, click: () => void): Node => h("input", { type: "checkbox", "aria-label": label, checked, click });
    const heads = [page.canChange && h("td", {}, box("Select all on this page", all, () => select(() => !all))), ...columns.map(sortingHead)];
    return table("Sandboxes", heads, list.sandboxes.map((sb) => h("tr", { "data-key": sb.id },
      page.canChange && h("td", {}, box(`Select ${sb.name ?? sb.id}`, selected.has(sb.id), () => select(({ id }) => selected.has(id) !== (id === sb.id)))),
      cells(sb).map((cell) => h("td", {}, cell)))));
  }
}

function stateTile(state: State, totals: StateTotal[], describe: (total: StateTotal) => string): Node {
  const total = totals.find((candidate) => candidate.state === state);
  const click = (): void => setParams({ state: param("state") === state ? "" : state, after: "" });
  return h("button", { class: `card tile ${state}`, "aria-pressed": String(param("state") === state), click },
    h("span", { class: "key muted" }, sentence(state)),
    h("span", { class: "figure" }, (total?.sandboxes ?? 0).toLocaleString()),
    h("span", { class: "muted small" }, total ? describe(total) : "None"));
}

/** A second press reverses the order, and a third goes back to newest first. */
function sortingHead([head, first]: (typeof columns)[number]): Node | string {
  if (!first) return head;
  const orders = [first, first.startsWith("-") ? first.slice(1) : `-${first}`];
  const at = orders.indexOf(param("sort"));
  const click = (): void => setParams({ sort: orders[orders.indexOf(param("sort")) + 1] ?? "", after: "" });
  return h("th", { scope: "col", "aria-sort": at >= 0 && (param("sort").startsWith("-") ? "descending" : "ascending") }, h("button", { click }, head));
}

function nothing(): Node {
  if (param("state") || param("search") || cursor()) return empty("No sandbox matches", "Clear the search, or press the chosen state again.");
  return empty("No sandboxes yet", "Make one here, from a terminal or from an E2B program.", "torpor create --name demo");
}

function cells(sb: Sandbox): Child[] {
  // The labels that the search matched come first.
  const words = param("search").toLowerCase().split(" ").filter(Boolean);
  const matched = (pair: string[]): number => Number(words.some((word) => pair.join("=").toLowerCase().includes(word)));
  const labels = Object.entries(sb.labels).sort((a, b) => matched(b) - matched(a));
  return [
    [clipped(sb.name ?? sb.id, sandboxHref(sb.id)), sb.name && h("code", { class: "muted" }, sb.id)],
    [badge(sb.state), sb.problem && h("div", { class: "failed small", title: sb.problem }, "has a problem")],
    [when(sb.stateSince), h("div", { class: "muted small" }, sb.cause)],
    h("div", { class: "narrow" }, clipped(sb.template)),
    sizeOf(sb.resources),
    h("div", { class: "wrap" }, tags(Object.fromEntries(labels.slice(0, labelsShown))),
      labels.length > labelsShown && h("span", { class: "muted small" }, `+${labels.length - labelsShown} more`)),
    when(sb.lastUsedAt),
    sb.deleteAt ? when(sb.deleteAt) : h("span", { class: "muted" }, "never"),
  ];
}
