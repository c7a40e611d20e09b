// Busy against awake against wall time, and what that costs under each rate card.

import { call, since } from "./api.ts";
import { type Child, h, show } from "./dom.ts";
import { day, dollars, duration, hour, percent, sentence, size } from "./format.ts";
import { keepCurrent, type Page } from "./page.ts";
import type { Bill, UsageReport, UsageRow } from "./types.ts";
import { card, choices, empty, facts, legend, sandboxHref, table } from "./widgets.ts";

const topRows = 100;
const ranges: [string, number][] = [["1 hour", hour], ["24 hours", day], ["7 days", 7 * day], ["30 days", 30 * day], ["All", 0]];

export function usagePage(page: Page): void {
  document.title = "Usage · Torpor";
  const groupings: [string, string][] = [["Sandbox", "sandbox"], ["Team", "team"], ["Day", "day"]];
  let [range, by] = [day, "sandbox"];
  const rangeChoice = h("div", {});
  const groupChoice = h("div", {});
  const label = h("input", { placeholder: "or a label's key", "aria-label": "Group by label", size: 14 });
  const summary = h("div", { class: "stack" }, h("p", { class: "empty" }, "Loading…"));
  const rows = h("div", { class: "usage" });
  const breakdown = h("div", { hidden: true }, card("Breakdown", h("div", { class: "row" }, groupChoice, label), rows));
  const scope = page.caller.operator ? "Every team" : `Team ${page.caller.team}`;
  page.main.append(
    h("div", { class: "row spread" }, h("div", {}, h("h1", {}, "Usage"), h("p", { class: "muted" }, `${scope}, deleted sandboxes included`)), rangeChoice),
    summary, breakdown);

  const load = (): Promise<UsageReport> =>
    call("/usage", { signal: page.signal, query: { by, since: since(range), top: by === "day" ? undefined : topRows } });
  const refresh = keepCurrent(page, 10, load, (report) => {
    show(rangeChoice, choices("Time range", ranges, range, (chosen) => choose(chosen, by)));
    show(groupChoice, choices("Group by", groupings, by, (chosen) => {
      label.value = "";
      choose(range, chosen);
    }));
    breakdown.hidden = report.groups === 0;
    if (report.groups === 0) {
      show(summary, h("div", { class: "card" }, empty("No usage in this time", "Choose a longer range, or run something.", "torpor exec $(torpor create) -- echo hello")));
      return;
    }
    show(summary, timeCard(report.total), costCard(report));
    show(rows, breakdownTable(report, page.caller.team),
      report.groups > report.rows.length && h("p", { class: "muted small" }, `The busiest ${topRows} of ${report.groups.toLocaleString()}. “torpor usage --csv” has them all.`));
  });
  label.oninput = () => choose(range, label.value.trim() ? `label:${label.value.trim()}` : "sandbox");

  function choose(nextRange: number, nextBy: string): void {
    [range, by] = [nextRange, nextBy];
    void refresh();
  }
}

function bar(whole: number, parts: [style: string, seconds: number][]): Node {
  return h("div", { class: "bar" }, parts.map(([style, seconds]) =>
    seconds > 0 && h("span", { class: style, style: `width: ${(100 * seconds) / whole}%`, title: `${sentence(style)}: ${duration(seconds)}` })));
}

const asleepParts = (row: UsageRow): [string, number][] =>
  [["paused", row.pausedSeconds], ["hibernated", row.hibernatedSeconds], ["expired", row.expiredSeconds]];

function timeCard(total: UsageRow): Node {
  const line = (name: string, seconds: number, parts: [string, number][]): Child => [
    h("span", {}, name),
    bar(total.wallSeconds, parts),
    h("span", {}, h("strong", {}, duration(seconds)), h("span", { class: "muted" }, ` · ${percent(seconds / (total.wallSeconds || 1))}`)),
  ];
  return card("Where the time went", legend([["busy", "Busy"], ["running", "Running"], ["paused", "Paused"], ["hibernated", "Hibernated"], ["expired", "Expired"]]),
    h("div", { class: "bars" },
      line("Wall time", total.wallSeconds, [["running", total.runningSeconds], ...asleepParts(total)]),
      line("Awake", total.runningSeconds, [["running", total.runningSeconds]]),
      line("Busy", total.busySeconds, [["busy", total.busySeconds]])),
    h("p", { class: "muted small" }, "Times are summed over sandboxes. Busy is how long their CPU time would take with all of their CPUs at work."));
}

function costCard({ cost, total }: UsageReport): Node {
  const titleOf = (name: string): string => cost.bills.find((bill) => bill.card === name)?.title || name;
  return card("What this would cost", h("span", { class: "muted small" }, `US dollars, at a duty cycle of ${percent(total.dutyCycle)}`),
    h("div", { class: "tiles bills" }, cost.bills.map(billTile)),
    cost.breakEvens.map(({ dutyCycle, cheaperBelow, cheaperAbove }) => h("p", { class: "muted small" },
      `Break-even at a duty cycle of ${percent(dutyCycle)}: “${titleOf(cheaperBelow)}” is cheaper below it, and “${titleOf(cheaperAbove)}” above.`)));
}

function billTile(bill: Bill): Node {
  const saved = bill.neverAsleep - bill.total;
  return h("div", { class: "bill" },
    h("div", {}, h("h3", {}, bill.title || bill.card), h("div", { class: "muted small" }, sentence([bill.source, bill.dated].filter(Boolean).join(", ")))),
    h("span", { class: "figure" }, dollars(bill.total)),
    facts([
      ["Of which idle", dollars(bill.idle)],
      ["If never asleep", dollars(bill.neverAsleep)],
      ["Saved by sleep", saved > 0 ? h("strong", {}, `${dollars(saved)} · ${percent(saved / bill.neverAsleep)}`) : "nothing"],
    ]));
}

function breakdownTable({ by, rows }: UsageReport, team: string): Node {
  const longest = Math.max(...rows.map((row) => row.wallSeconds));
  return table("Usage", [sentence(by), "Time", "Busy CPU", "Awake", "Wall time", "Duty cycle", "Wakes", "Stored"], rows.map((row) => h("tr", {},
    h("td", { class: "wrap" }, groupName(row, team)),
    h("td", {}, bar(longest, [["busy", row.busySeconds], ["running", row.runningSeconds - row.busySeconds], ...asleepParts(row)])),
    [duration(row.cpuSeconds), duration(row.runningSeconds), duration(row.wallSeconds), percent(row.dutyCycle), row.wakes.toLocaleString(),
      row.storedBytes > 0 ? size(row.storedBytes) : "–"].map((cell) => h("td", {}, cell)))));
}

/** An operator sees other teams' usage, but not their sandboxes. */
function groupName({ key, sandbox }: UsageRow, team: string): Child {
  if (!sandbox) return key || h("span", { class: "muted" }, "Without this label");
  const name = sandbox.name ?? key;
  return [
    sandbox.team === team ? h("a", { href: sandboxHref(key) }, name) : [name, " ", h("span", { class: "tag" }, sandbox.team)],
    sandbox.state === "deleted" && h("span", { class: "muted small" }, " deleted"),
  ];
}
