// A cluster's workers.

import { ApiError, call } from "../api.ts";
import { h } from "../dom.ts";
import { percent, size } from "../format.ts";
import { heading, liveView, type Page } from "../page.ts";
import type { Worker } from "../types.ts";
import { card, clipped, empty, table, tableRow, when } from "../widgets.ts";

const styles: Record<string, string> = { ready: "running", starting: "paused", draining: "paused", lost: "expired" };
const refusals: Record<number, [title: string, advice: string]> = {
  403: ["Only the operator sees the workers", "Sign in with the operator's key."],
  409: ["This server is one machine", "A cluster lists its workers here, with their load."],
};

function row(worker: Worker): Node {
  return tableRow(worker.id, [clipped(worker.name), h("div", { class: "muted small" }, clipped(worker.version))],
    h("span", { class: `badge ${styles[worker.state] ?? "deleted"}` }, worker.state),
    h("div", { class: "narrow" }, clipped(worker.pool), clipped(worker.region)),
    `${worker.sandboxes}${worker.maxSandboxes ? ` of ${worker.maxSandboxes}` : ""}`,
    `${worker.busyCpus.toFixed(1)} of ${Number(worker.cpus.toFixed(1))}`,
    `${size(worker.freeBytes)} of ${size(worker.memoryBytes)}`, percent(worker.load), when(worker.joinedAt));
}

async function load(signal: AbortSignal): Promise<Node> {
  try {
    const { workers } = await call<{ workers: Worker[] }>("/workers", { signal });
    return table("Workers", ["Worker", "State", "Pool", "Sandboxes", "Busy CPUs", "Free memory", "Load", "Joined"], workers.map(row));
  } catch (error) {
    const refusal = error instanceof ApiError && refusals[error.status];
    if (!refusal) throw error;
    return empty(...refusal);
  }
}

export function workersPage(page: Page): void {
  heading(page, "Workers", "As of the last renewal of each lease");
  liveView(page, load, (content) => card("In the order that they joined", undefined, content));
}
