// A sandbox's first tab: its history, terminal, details and snapshots.

import type { Actions } from "../actions.ts";
import { param, setParams } from "../address.ts";
import { call, ifMissing, route } from "../api.ts";
import { now, since } from "../clock.ts";
import { type Child, h, show } from "../dom.ts";
import { day, duration, hour, minute, percent, size } from "../format.ts";
import type { Sandbox, SandboxEvent, Snapshot, Timeline, UsageReport, UsageRow } from "../types.ts";
import { badge, card, choices, empty, facts, sizeOf, table, tile, when } from "../widgets.ts";
import { rollBack, snapshotActions } from "./changes.ts";
import { Chart } from "./chart.ts";
import type { Tab } from "./tab.ts";

const listLimit = 100;
const ranges: [string, number][] = [["15 min", 15 * minute], ["1 hour", hour], ["24 hours", day], ["7 days", 7 * day], ["All", 0]];
const range = (): number => ranges.find(([, seconds]) => String(seconds) === param("range"))?.[1] ?? hour;

export function overviewTab(id: string, actions: Actions, terminal: Node): Tab {
  const chart = new Chart();
  const [tiles, rangeChoice, events, side] = [h("div", { class: "tiles" }), h("div", {}), h("div", { class: "events" }), h("div", { class: "stack" })];
  const element = h("div", { class: "stack" }, tiles, card("States and CPU", rangeChoice, chart.element),
    h("div", { class: "columns" }, h("div", { class: "stack" }, terminal, events), side));

  async function load(sandbox: Sandbox | undefined, signal: AbortSignal): Promise<() => void> {
    const listing = { signal, query: { sandbox: id, limit: listLimit } };
    const [usage, timeline, history, saved] = await Promise.all([
      call<UsageReport>("/usage", { signal, query: { sandbox: id } }),
      call<Timeline>(route`/sandboxes/${id}/timeline`, { signal, query: { since: since(range()) } }),
      call<{ events: SandboxEvent[] }>("/events", listing).catch(ifMissing),
      call<{ snapshots: Snapshot[] }>("/snapshots", listing).catch(ifMissing),
    ]);
    const latest = history?.events.toReversed() ?? [];
    return () => {
      show(tiles, usage.rows.map(usageTiles));
      show(rangeChoice, choices("Time range", ranges, range(), (chosen) => setParams({ range: String(chosen) })));
      chart.draw(timeline);
      show(events, card("Events", latest.length === listLimit && h("span", { class: "muted small" }, `The last ${listLimit}`), eventTable(latest)));
      show(side, sandbox && card("Details", undefined, details(sandbox)), card("Snapshots", undefined, snapshotList(saved?.snapshots ?? [], sandbox, actions)));
    };
  }
  return { element, load };
}

function usageTiles(usage: UsageRow): Child {
  const asleep = usage.wallSeconds - usage.runningSeconds;
  return [
    tile("Busy CPU", duration(usage.cpuSeconds), `${percent(usage.dutyCycle)} duty cycle`),
    tile("Awake", duration(usage.runningSeconds), `of ${duration(usage.wallSeconds)} in all`),
    tile("Asleep", duration(asleep), `${percent(asleep / (usage.wallSeconds || 1))} of its life`),
    tile("Wakes", usage.wakes.toLocaleString(), usage.wakes > 0 ? `${duration(usage.wakeSeconds / usage.wakes)} on average` : "None yet"),
    tile("Stored", size(usage.storedBytes), "Disk and memory image"),
  ];
}

function details(sb: Sandbox): Node {
  const ifAhead = (time?: string): Child => time && Date.parse(time) > now() && when(time);
  return facts([
    ["Template", sb.template],
    ["Size", sizeOf(sb.resources)],
    ["Disk", size(sb.resources.diskBytes)],
    ["Created", when(sb.createdAt)],
    ["Last used", when(sb.lastUsedAt)],
    ["Pauses when idle for", sb.policy.autoPause],
    ["Hibernates when idle for", sb.policy.hibernateAfter],
    ["Runtime left", sb.runtimeLeft],
    ["Keep-awake ends", ifAhead(sb.keepAwakeUntil)],
    ["Timeout", ifAhead(sb.timeoutAt)],
    ["Outbound", sb.egress.noInternet && "blocked unless allowed"],
    ["Allowed", sb.egress.allow?.join(", ")],
    ["Denied", sb.egress.deny?.join(", ")],
    ["Secrets", sb.secrets?.map(({ variable }) => variable).join(", ")],
    ["Volumes", sb.volumes.map(({ path }) => path).join(", ")],
    ["Worker", sb.worker],
    ["Next wake", !sb.hasMemory && "boots from its disk"],
    ["Memory last lost", sb.memoryLostAt && h("span", { class: "failed" }, when(sb.memoryLostAt))],
    ["Archived", sb.archivedAt && when(sb.archivedAt)],
    ["Deletion", sb.deleteAt ? when(sb.deleteAt) : "never"],
  ]);
}

function eventTable(events: SandboxEvent[]): Node {
  if (events.length === 0) return empty("No events", "Each change of state will be listed here.");
  return table("Events, newest first", ["When", "Event", "State", "Cause", "Took", "Detail"], events.map((event) => h("tr", { "data-key": event.seq },
    h("td", { class: "muted" }, when(event.time)),
    h("td", {}, event.type),
    h("td", {}, event.to && event.to !== event.from && badge(event.to)),
    h("td", { title: event.key && `By ${event.key}` }, event.cause),
    h("td", {}, event.durationMs > 0 && duration(event.durationMs / 1000)),
    h("td", { class: "wrap muted" }, event.error && h("div", { class: "failed" }, `Failed: ${event.error}`), event.detail))));
}

function snapshotList(snapshots: Snapshot[], sandbox: Sandbox | undefined, actions: Actions): Node {
  if (snapshots.length === 0) return empty("No snapshots", "A snapshot keeps files and memory to return to.");
  return h("div", { class: "snapshots" }, h("ul", { tabindex: 0, "aria-label": "Newest first" }, snapshots.map((snapshot) => h("li", { "data-key": snapshot.id },
    h("div", { class: "row spread" }, snapshot.name ?? h("code", {}, snapshot.id),
      h("span", { class: "muted small" }, when(snapshot.createdAt), ` · ${snapshot.reason}`, !snapshot.hasMemory && " · files only")),
    actions.buttons(sandbox && rollBack(snapshot, sandbox), ...snapshotActions(snapshot))))));
}
