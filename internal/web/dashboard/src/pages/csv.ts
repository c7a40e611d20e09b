// A usage report as CSV. There is no total row, so that a column can be summed.

import type { UsageReport, UsageRow } from "../types.ts";

/** A formula may also begin after a semicolon, where that is the spreadsheet's separator. */
const formula = /(^|;)([\p{Z}"]*[=+\-@＝＋－＠])/gu;

/** Quotes users' text, and puts an apostrophe before what a spreadsheet would run. */
const text = (cell = ""): string => `"${cell.replace(/\p{Cc}/gu, " ").replace(formula, "$1'$2").replaceAll('"', '""')}"`;

const measures = [
  "sandboxes", "cpuSeconds", "busySeconds", "runningSeconds", "pausedSeconds", "hibernatedSeconds", "expiredSeconds", "dutyCycle",
  "storedBytes", "wakes", "wakeSeconds", "sentBytes", "receivedBytes",
] as const;

export function usageCSV({ by, rows, cost }: UsageReport): string {
  const cards = cost.bills.map((bill) => bill.card);
  const about = ({ sandbox }: UsageRow): (string | undefined)[] =>
    [sandbox?.name, sandbox?.team, Object.entries(sandbox?.labels ?? {}).map((pair) => pair.join("=")).join(",")];
  const heads = [
    by, ...(by === "sandbox" ? ["name", "team", "labels"] : []),
    ...measures.map((name) => name.replace(/[A-Z]/g, "_$&").toLowerCase()), ...cards.map((card) => `usd_${card}`),
  ];
  const records = rows.map((row) => [
    ...[row.key, ...(by === "sandbox" ? about(row) : [])].map((cell) => text(cell)),
    ...measures.map((name) => row[name]), ...cards.map((card) => (row.costs?.[card] ?? 0).toFixed(9)),
  ]);
  // Excel takes a file for UTF-8 only if it begins with a byte order mark.
  return `\uFEFF${[heads.map((head) => text(head)), ...records].map((record) => `${record.join(",")}\r\n`).join("")}`;
}
