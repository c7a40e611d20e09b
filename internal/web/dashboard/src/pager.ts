// Pages of a long list. The address holds the cursors that led to the present one.

import { param, setParams } from "./address.ts";
import { type Child, h } from "./dom.ts";
import { button } from "./widgets.ts";

export const pageSize = 100;

const cursors = (): string[] => param("after").split(" ").filter(Boolean);

export const cursor = (): string | undefined => cursors().at(-1);

export function pager(next: string | undefined): Child {
  const trail = cursors();
  const turnTo = (to: string[]) => () => {
    setParams({ after: to.join(" ") });
    scrollTo(0, 0);
  };
  return (next !== undefined || trail.length > 0) && h("div", { class: "row" },
    button("Previous", turnTo(trail.slice(0, -1)), { off: trail.length === 0 }),
    // The cursor may be that of a page which is still being replaced.
    button("Next", turnTo(next === trail.at(-1) ? trail : [...trail, next ?? ""]), { off: !next }),
    h("span", { class: "muted small" }, `Page ${trail.length + 1}`));
}
