// One sandbox's page. Only its buttons and its terminal can wake it.

import { Actions } from "./actions.ts";
import { call, ifMissing, sandboxPath, since } from "./api.ts";
import { Chart } from "./chart.ts";
import { type Child, h, show } from "./dom.ts";
import { day, duration, hour, minute, percent, size } from "./format.ts";
import { keepCurrent, type Page } from "./page.ts";
import { TerminalCard } from "./terminal.ts";
import type { Sandbox, SandboxEvent, Snapshot, Timeline, UsageReport, UsageRow } from "./types.ts";
import { badge, card, choices, empty, facts, table, tags, tile, when } from "./widgets.ts";

const listLimit = 100;
const ranges: [string, number][] = [["15 min", 15 * minute], ["1 hour", hour], ["24 hours", day], ["7 days", 7 * day], ["All", 0]];

interface View {
  id: string;
  /** Absent once it is deleted. Its history stays. */
  sandbox?: Sandbox;
  usage?: UsageRow;
  timeline: Timeline;
  events: SandboxEvent[];
  snapshots: Snapshot[];
}

async function load(ref: string, seconds: number, signal: AbortSignal): Promise<View | undefined> {
  const sandbox = await call<Sandbox>(sandboxPath(ref), { signal }).catch(ifMissing);
  // Once it is deleted, only the meter knows its name.
  const usage = await call<UsageReport>("/usage", { signal, query: { sandbox: sandbox?.id ?? ref } }).catch(ifMissing);
  if (!usage) return undefined;
  const id = sandbox?.id ?? usage.rows[0]?.key ?? ref;
  const listing = { signal, query: { sandbox: id, limit: listLimit } };
  const [timeline, events, snapshots] = await Promise.all([
    call<Timeline>(`${sandboxPath(id)}/timeline`, { signal, query: { since: since(seconds) } }),
    call<{ events: SandboxEvent[] }>("/events", listing).catch(ifMissing),
    call<{ snapshots: Snapshot[] }>("/snapshots", listing).catch(ifMissing),
  ]);
  return { id, sandbox, timeline, usage: usage.rows[0], events: events?.events.reverse() ?? [], snapshots: snapshots?.snapshots ?? [] };
}

export function sandboxPage(page: Page, ref: string): void {
  let range = hour;
  const actions = new Actions(page, () => refresh());
  const chart = new Chart();
  const terminal = new TerminalCard(page);
  const heading = h("div", { class: "stack" }, h("p", { class: "empty" }, "Loading…"));
  const tiles = h("div", { class: "tiles" });
  const rangeChoice = h("div", {});
  const events = h("div", { class: "events" });
  const side = h("div", { class: "stack" });
  const body = h("div", { class: "stack", hidden: true }, tiles, card("States and CPU", rangeChoice, chart.element),
    h("div", { class: "columns" }, h("div", { class: "stack" }, terminal.element, events), side));
  page.main.append(heading, actions.element, body);

  const refresh = keepCurrent(page, 2, () => load(ref, range, page.signal), (view) => {
    body.hidden = !view;
    if (!view) {
      show(heading, h("h1", {}, "Not found"), empty(`Your team has no sandbox “${ref}”`, "Check the address, or sign in with a key of its team."));
      return;
    }
    const name = view.sandbox?.name ?? view.usage?.sandbox?.name ?? view.id;
    document.title = `${name} · Torpor`;
    show(heading, h("div", { class: "row spread" }, title(name, view), view.sandbox && actions.buttons(view.sandbox)), view.sandbox && warnings(view.sandbox));
    show(tiles, view.usage && usageTiles(view.usage));
    show(rangeChoice, choices("Time range", ranges, range, (chosen) => {
      range = chosen;
      void refresh();
    }));
    chart.draw(view.timeline);
    terminal.update(view.sandbox);
    show(events, card("Events", view.events.length === listLimit && h("span", { class: "muted small" }, `The last ${listLimit}`), eventTable(view.events)));
    show(side, view.sandbox && card("Details", undefined, details(view.sandbox)), card("Snapshots", undefined, snapshotList(view, actions)));
  });
}

function title(name: string, { id, sandbox }: View): Node {
  return h("div", {},
    h("div", { class: "row" }, h("h1", {}, name), h("span", { role: "status", "aria-label": "State" }, badge(sandbox?.state ?? "deleted"))),
    h("div", { class: "row muted" }, name !== id && h("code", {}, id), sandbox ? h("span", {}, tags(sandbox.labels)) : "Its usage, events and snapshots are kept."));
}

function warnings(sb: Sandbox): Child {
  const warn = (...text: Child[]): Node => h("p", { class: "notice paused" }, text);
  return [
    sb.problem && warn(`Its last change of state failed: ${sb.problem}`),
    sb.state === "expired" && warn("Its timeout has passed. Recover it to use it again", sb.deleteAt && [", or it will be deleted ", when(sb.deleteAt)], "."),
    sb.hold === "max-runtime" && warn("It has used up its max runtime, so requests do not wake it. Resume renews the budget."),
  ];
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
  const ifAhead = (time?: string): Child => time && Date.parse(time) > Date.now() && when(time);
  return facts([
    ["Template", sb.template],
    ["Size", `${sb.resources.cpus} vCPU · ${size(sb.resources.memoryBytes)}`],
    ["Disk", size(sb.resources.diskBytes)],
    ["Created", when(sb.createdAt)],
    ["Last used", when(sb.lastUsedAt)],
    ["Pauses when idle for", sb.policy.autoPause],
    ["Hibernates when idle for", sb.policy.hibernateAfter],
    ["Runtime left", sb.runtimeLeft],
    ["Keep-awake ends", ifAhead(sb.keepAwakeUntil)],
    ["Timeout", ifAhead(sb.timeoutAt)],
    ["Next wake", !sb.hasMemory && "boots from its disk"],
    ["Memory last lost", sb.memoryLostAt && h("span", { class: "failed" }, when(sb.memoryLostAt))],
    ["Archived", sb.archivedAt && when(sb.archivedAt)],
    ["Deletion", sb.deleteAt ? when(sb.deleteAt) : "never"],
  ]);
}

function eventTable(events: SandboxEvent[]): Node {
  if (events.length === 0) return empty("No events", "Each change of state will be listed here.");
  return table("Events, newest first", ["When", "Event", "State", "Cause", "Took", "Detail"], events.map((event) => h("tr", {},
    h("td", { class: "muted" }, when(event.time)),
    h("td", {}, event.type),
    h("td", {}, event.to && event.to !== event.from && badge(event.to)),
    h("td", { title: event.key && `By ${event.key}` }, event.cause),
    h("td", {}, event.durationMs > 0 && duration(event.durationMs / 1000)),
    h("td", { class: "wrap muted" }, event.error && h("div", { class: "failed" }, `Failed: ${event.error}`), event.detail))));
}

function snapshotList({ sandbox, snapshots }: View, actions: Actions): Node {
  if (snapshots.length === 0) return empty("No snapshots", "A snapshot keeps files and memory to return to.");
  return h("div", { class: "snapshots" }, h("ul", {}, snapshots.map((snapshot) => h("li", { class: "row spread" },
    h("div", {}, snapshot.name ?? h("code", {}, snapshot.id),
      h("div", { class: "muted small" }, when(snapshot.createdAt), ` · ${snapshot.reason}`, !snapshot.hasMemory && " · files only")),
    actions.snapshotButtons(snapshot, sandbox)))));
}
