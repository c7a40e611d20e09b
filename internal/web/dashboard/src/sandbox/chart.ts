// A sandbox's states over time, with its CPU drawn over them.

import { h, show, svg } from "../dom.ts";
import { day, hour, percent, size } from "../format.ts";
import type { Timeline } from "../types.ts";
import { legend } from "../widgets.ts";

// The drawing is 100 units each way, stretched to fit. The strip of states lies below the plot.
const plotHeight = 88;
const stripTop = 92;
const tickPositions = [0, 25, 50, 75, 100];
const cpuCeilings = [10, 20, 50, 100];
const arrowSteps: Record<string, number> = { ArrowLeft: -2, ArrowRight: 2, Home: -100, End: 100 };

export class Chart {
  private readonly plot = h("div", { class: "chart", tabindex: 0, role: "group", "aria-label": "Timeline. The left and right arrows read it out." });
  private readonly readout = h("span", { class: "small muted" });
  readonly element = h("div", {}, this.plot, h("div", { class: "row spread" },
    legend([["busy", "CPU"], ["running", "Running"], ["paused", "Paused"], ["hibernated", "Hibernated"], ["expired", "Expired"]]), this.readout));
  private timeline: Timeline | undefined;
  private cursor: number | undefined;

  constructor() {
    this.plot.onpointermove = (event) => {
      const box = this.plot.getBoundingClientRect();
      this.point((100 * (event.clientX - box.left)) / box.width);
    };
    this.plot.onpointerleave = () => this.point(undefined);
    this.plot.onfocus = () => this.readout.setAttribute("aria-live", "polite");
    this.plot.onblur = () => {
      this.readout.removeAttribute("aria-live");
      this.point(undefined);
    };
    this.plot.onkeydown = (event) => {
      const step = arrowSteps[event.key];
      if (step === undefined || event.altKey) return;
      event.preventDefault();
      this.point((this.cursor ?? 100) + step);
    };
  }

  private point(position: number | undefined): void {
    this.cursor = position === undefined ? undefined : Math.min(Math.max(position, 0), 99.9);
    if (this.timeline) this.draw(this.timeline);
  }

  draw(timeline: Timeline): void {
    this.timeline = timeline;
    const start = Date.parse(timeline.since);
    const length = Math.max(Date.parse(timeline.until) - start, 1);
    const x = (time: number): number => Math.min((100 * (time - start)) / length, 100);
    const timeAt = (position: number): number => start + (length * position) / 100;
    const peak = Math.max(0, ...timeline.points.map((point) => point.cpuPercent));
    const ceiling = cpuCeilings.find((level) => level >= peak) ?? 100;
    const y = (cpuPercent: number): number => plotHeight * (1 - cpuPercent / ceiling);
    const levels = [0, ceiling / 2, ceiling];
    const bandOf = (stay: { since: string; until: string }): { x: number; width: number } => {
      const left = x(Date.parse(stay.since));
      return { x: left, width: Math.max(x(Date.parse(stay.until)) - left, 0.1) };
    };

    show(this.plot,
      svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
        timeline.states.map((stay) => svg("g", { class: stay.state },
          svg("rect", { ...bandOf(stay), class: "wash", height: plotHeight }),
          svg("rect", { ...bandOf(stay), class: "strip", y: stripTop, height: 100 - stripTop }))),
        // A step that straddles a wake would otherwise show work in a sleeping sandbox.
        svg("clipPath", { id: "awake" }, svg("rect", { width: x(Date.parse(timeline.states[0]?.since ?? timeline.until)), height: 100 }),
          timeline.states.map((stay) => stay.state === "running" && svg("rect", { ...bandOf(stay), y: -2, height: 102 }))),
        levels.map((level) => svg("line", { class: "rule", x2: 100, y1: y(level), y2: y(level) })),
        svg("path", { class: "cpu busy", "clip-path": "url(#awake)", d: cpuPath(timeline, x, y) }),
        this.cursor !== undefined && svg("line", { class: "cursor", x1: this.cursor, x2: this.cursor, y2: 100 })),
      levels.map((level) => h("span", { class: "level", style: `top: ${y(level)}%` }, `${level}%`)),
      h("div", {}, tickPositions.map((position) =>
        h("span", { class: "tick", style: `left: ${position}%; translate: -${position}%` }, clock(timeAt(position), length)))));
    show(this.readout, this.cursor === undefined ? `Peak ${percent(peak / 100)} of its CPUs` : describe(timeline, timeAt(this.cursor), length));
  }
}

/** A point's step ends at a multiple of its length, even where the first one begins late. */
function stepOf(timeline: Timeline, time: string): [start: number, end: number] {
  const [start, step] = [Date.parse(time), timeline.stepSeconds * 1000];
  return [start, (Math.floor(start / step) + 1) * step];
}

/** Draws a staircase over each unbroken run of points. */
function cpuPath(timeline: Timeline, x: (time: number) => number, y: (cpuPercent: number) => number): string {
  let path = "";
  let previousEnd: number | undefined;
  for (const point of timeline.points) {
    const [start, end] = stepOf(timeline, point.time);
    if (start !== previousEnd) path += `${path && `V${y(0)}`}M${x(start)} ${y(0)}`;
    path += `V${y(point.cpuPercent)}H${x(end)}`;
    previousEnd = end;
  }
  return path && `${path}V${y(0)}`;
}

function describe(timeline: Timeline, time: number, length: number): string {
  const stay = timeline.states.find(({ since, until }) => Date.parse(since) <= time && time < Date.parse(until));
  const point = timeline.points.find((candidate) => {
    const [start, end] = stepOf(timeline, candidate.time);
    return start <= time && time < end;
  });
  const use = point && `CPU ${percent(point.cpuPercent / 100)} · ${size(point.memoryBytes)} resident`;
  return [clock(time, length), stay?.state, use].filter(Boolean).join(" · ");
}

function clock(time: number, lengthMs: number): string {
  const seconds = lengthMs / 1000;
  const date: Intl.DateTimeFormatOptions = seconds > day / 2 ? { month: "short", day: "numeric" } : {};
  return new Date(time).toLocaleString(undefined, { ...date, hour: "numeric", minute: "2-digit", second: seconds < hour / 2 ? "2-digit" : undefined });
}
