// The pieces that several pages share.

import { type Child, h } from "./dom.ts";
import { relative, size } from "./format.ts";
import type { Resources, State } from "./types.ts";

export const badge = (state: State): Node => h("span", { class: `badge ${state}` }, state);

export const when = (time: string): Node => h("time", { datetime: time, title: new Date(time).toLocaleString() }, relative(time));

export const sandboxHref = (id: string): string => `#/sandboxes/${encodeURIComponent(id)}`;

export const sizeOf = (resources: Resources): string => `${resources.cpus} vCPU · ${size(resources.memoryBytes)}`;

/** Text of any length in a table, cut short so that it hides no other column. */
export const clipped = (text: string | undefined, href?: string): Node => h(href ? "a" : "span", { class: "clip", href, title: text }, text);

export const note = (...text: Child[]): Node => h("p", { class: "muted small" }, text);

export const loading = (): Node => h("p", { class: "empty" }, "Loading…");

export const tags = (labels: Record<string, string>): Node[] =>
  Object.entries(labels).map(([key, value]) => h("span", { class: "tag", title: `${key}=${value}` }, `${key}=${value}`));

export function card(title: string, aside: Child, ...content: Child[]): HTMLElement {
  return h("section", { class: "card", "aria-label": title }, h("div", { class: "row spread" }, h("h2", {}, title), aside), content);
}

/** A head is its text, or a whole th. */
export function table(label: string, heads: (string | Node | false)[], rows: Node[]): Node {
  return h("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label },
    h("table", {}, h("thead", {}, h("tr", {}, heads.map((head) => (typeof head === "string" ? h("th", { scope: "col" }, head) : head)))), h("tbody", {}, rows)));
}

export const tableRow = (key: string, ...cells: Child[]): Node => h("tr", { "data-key": key }, cells.map((cell) => h("td", {}, cell)));

export const actionsHead = (): Node => h("th", { scope: "col" }, h("span", { class: "unseen" }, "Actions"));

export const rowActions = (...buttons: Child[]): Node => h("div", { class: "row-actions" }, buttons);

export const wrapped = (...text: Child[]): Node => h("div", { class: "wrap" }, text);

export function empty(title: string, advice: string, command?: string): Node {
  return h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice), command && h("code", {}, command));
}

/** Pairs with no value are left out. */
export function facts(pairs: [string, Child][]): Node {
  return h("dl", { class: "facts" }, pairs.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]));
}

export function tile(name: string, figure: string, note: string): Node {
  return h("div", { class: "card tile" }, h("span", { class: "muted" }, name), h("span", { class: "figure" }, figure), h("span", { class: "muted small" }, note));
}

export function legend(keys: [style: string, name: string][]): Node {
  return h("div", { class: "row legend small muted" }, keys.map(([style, name]) => h("span", { class: `key ${style}` }, name)));
}

export function choices<T>(label: string, options: [string, T][], chosen: T, choose: (value: T) => void): Node {
  return h("div", { class: "choices", role: "group", "aria-label": label },
    options.map(([name, value]) => h("button", { "aria-pressed": String(value === chosen), click: () => choose(value) }, name)));
}

/** A button that is switched off stays in the tab order, so that pressing it does not drop the focus. */
export function button(name: string, click: (event: Event) => void, options: { style?: string; off?: boolean; title?: string } = {}): HTMLElement {
  return h("button", { type: "button", class: options.style, title: options.title, "aria-disabled": options.off && "true", click: options.off ? undefined : click }, name);
}
