// Busy against awake against wall time, and what that costs under each rate card.

import { Actions } from "../actions.ts";
import { bindInput, debounced, onParams, param, setParams } from "../address.ts";
import { call, timeouts } from "../api.ts";
import { since } from "../clock.ts";
import { type Child, download, h, show } from "../dom.ts";
import { day, dollars, duration, hour, messageOf, percent, sentence, size } from "../format.ts";
import { heading, keepCurrent, type Page } from "../page.ts";
import type { Bill, UsageReport, UsageRow } from "../types.ts";
import { button, card, choices, clipped, empty, facts, legend, loading, note, sandboxHref, table } from "../widgets.ts";
import { usageCSV } from "./csv.ts";

const topRows = 100;
const ranges: [string, number][] = [["1 hour", hour], ["24 hours", day], ["7 days", 7 * day], ["30 days", 30 * day], ["All", 0]];
const groupings: [string, string][] = [["Sandbox", "sandbox"], ["Team", "team"], ["Day", "day"]];

const grouping = (): string => (param("label").trim() ? `label:${param("label").trim()}` : param("by") || "sandbox");

/** Undefined if dates were given. */
const range = (): number | undefined => (param("from") || param("to") ? undefined : (ranges.find(([, seconds]) => String(seconds) === param("range"))?.[1] ?? day));

/** The beginning of a date in UTC, or of a later day. */
function midnight(date: string, daysLater = 0): string | undefined {
  const time = Date.parse(`${date}T00:00:00Z`);
  return Number.isNaN(time) ? undefined : new Date(time + daysLater * day * 1000).toISOString();
}

const selection = () => ({ by: grouping(), since: midnight(param("from")) ?? since(range() ?? 0), until: midnight(param("to"), 1) });

async function saveCSV(): Promise<void> {
  download("torpor-usage.csv", new Blob([usageCSV(await call("/usage", { query: selection(), timeout: timeouts.work }))]));
}

export function usagePage(page: Page): void {
  const actions = new Actions(page, () => undefined);
  const [rangeChoice, groupChoice, cardChoice] = [h("div", {}), h("div", {}), h("div", { class: "row" })];
  const dateInput = (): HTMLInputElement => h("input", { type: "date", max: "9998-12-31" });
  const [from, to] = [dateInput(), dateInput()];
  const label = h("input", { placeholder: "or a label's key", "aria-label": "Group by label", size: 14 });
  const summary = h("div", { class: "stack" }, loading());
  const rows = h("div", { class: "usage" });
  const breakdown = h("div", { hidden: true }, card("Breakdown", h("div", { class: "row" }, groupChoice, label, cardChoice), rows));
  heading(page, "Usage", `${page.caller.operator ? "Every team" : `Team ${page.caller.team}`}, deleted sandboxes included`,
    button("Download CSV", () => void actions.perform({ name: "Download", run: saveCSV })));
  page.main.append(actions.element,
    h("div", { class: "row" }, rangeChoice, h("label", { class: "row" }, "From", from), h("label", { class: "row" }, "Through", to), note("Whole days, in UTC")),
    summary, breakdown);

  const load = (signal: AbortSignal): Promise<UsageReport> => call("/usage", { signal, query: { ...selection(), top: grouping() === "day" ? undefined : topRows } });
  const refresh = keepCurrent(page, 10, load, (report) => {
    const { bills } = report.cost;
    const bill = bills.find((each) => each.card === param("card")) ?? bills[0];
    show(rangeChoice, choices<number | undefined>("Time range", ranges, range(), (chosen) => setParams({ range: String(chosen), from: "", to: "" })));
    show(groupChoice, choices("Group by", groupings, grouping(), (by) => setParams({ by, label: "" })));
    show(cardChoice, bills.length > 1 && [note("Cost by"), choices("Rate card", bills.map((each) => [each.card, each.card]), bill?.card, (name = "") => setParams({ card: name }))]);
    breakdown.hidden = report.groups === 0;
    if (report.groups === 0) {
      show(summary, h("div", { class: "card" }, empty("No usage in this time", "Choose a longer range, or run something.", "torpor exec $(torpor create) -- echo hello")));
      return;
    }
    show(summary, timeCard(report.total), costCard(report));
    show(rows, breakdownTable(report, page.caller.team, bill),
      report.groups > report.rows.length && note(`The busiest ${topRows} of ${report.groups.toLocaleString()}. The CSV has them all.`));
  });
  bindInput(page.signal, from, "from");
  bindInput(page.signal, to, "to");
  bindInput(page.signal, label, "label");
  onParams(page.signal, debounced(refresh));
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

function costCard({ cost, costProblem, total }: UsageReport): Node {
  if (costProblem) {
    return card("What this would cost", undefined, h("p", { class: "notice paused" }, `There are no prices. ${messageOf(costProblem)} They return once the file is mended, with no restart.`));
  }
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

function breakdownTable({ by, rows }: UsageReport, team: string, bill: Bill | undefined): Node {
  const longest = Math.max(...rows.map((row) => row.wallSeconds));
  return table("Usage", [h("th", { scope: "col" }, clipped(sentence(by))), "Time", "Busy CPU", "Awake", "Wall time", "Duty cycle", "Wakes", "Stored", bill ? "Cost" : false], rows.map((row) => h("tr", { "data-key": row.key },
    h("td", { class: "wrap" }, groupName(row, team)),
    h("td", {}, bar(longest, [["busy", row.busySeconds], ["running", row.runningSeconds - row.busySeconds], ...asleepParts(row)])),
    [duration(row.cpuSeconds), duration(row.runningSeconds), duration(row.wallSeconds), percent(row.dutyCycle), row.wakes.toLocaleString(),
      row.storedBytes > 0 ? size(row.storedBytes) : "–"].map((cell) => h("td", {}, cell)),
    bill && h("td", {}, dollars(row.costs?.[bill.card] ?? 0)))));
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
