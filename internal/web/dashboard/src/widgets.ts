// The pieces that several pages share.

import { type Child, h } from "./dom.ts";
import { relative } from "./format.ts";
import type { State } from "./types.ts";

export const badge = (state: State): Node => h("span", { class: `badge ${state}` }, state);

export const when = (time: string): Node => h("time", { datetime: time, title: new Date(time).toLocaleString() }, relative(time));

export const sandboxHref = (id: string): string => `#/sandboxes/${encodeURIComponent(id)}`;

export const tags = (labels: Record<string, string>): Node[] =>
  Object.entries(labels).map(([key, value]) => h("span", { class: "tag", title: `${key}=${value}` }, `${key}=${value}`));

export function card(title: string, aside: Child, ...content: Child[]): HTMLElement {
  return h("section", { class: "card", "aria-label": title }, h("div", { class: "row spread" }, h("h2", {}, title), aside), content);
}

export function table(label: string, heads: string[], rows: Node[]): Node {
  return h("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label },
    h("table", {}, h("thead", {}, h("tr", {}, heads.map((head) => h("th", { scope: "col" }, head)))), h("tbody", {}, rows)));
}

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
export function button(name: string, click: () => void, options: { style?: string; off?: boolean; title?: string } = {}): HTMLElement {
  return h("button", { class: options.style, title: options.title, "aria-disabled": options.off && "true", click: options.off ? undefined : click }, name);
}

/** Asks before something that cannot be undone. Cancel has the focus. */
export function confirm(question: string, consequence: string, verb: string): Promise<boolean> {
  const dialog = h("dialog", { class: "card", "aria-label": question },
    h("div", { class: "stack" }, h("h2", {}, question), h("p", { class: "muted" }, consequence),
      h("div", { class: "row" }, button("Cancel", () => dialog.close()), button(verb, () => dialog.close("yes"), { style: "danger" }))));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
