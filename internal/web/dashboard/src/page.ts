// What every page is given, and how it stays current.

import { now } from "./clock.ts";
import { type Child, h, show } from "./dom.ts";
import { messageOf } from "./format.ts";
import type { Caller } from "./types.ts";
import { loading } from "./widgets.ts";

export interface Page {
  main: HTMLElement;
  caller: Caller;
  /** False for a read-only key. */
  canChange: boolean;
  /** Aborts when the user leaves the page. */
  signal: AbortSignal;
}

/** An error message that is hidden while empty, and read out when set. */
export const alertBox = (): HTMLElement => h("p", { class: "notice expired", role: "alert" });

/** Names the page, and puts its heading first. */
export function heading(page: Page, title: string, subtitle: Child, ...aside: Child[]): void {
  document.title = `${title} · Torpor`;
  page.main.append(h("div", { class: "row spread" }, h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, subtitle)), h("div", { class: "row" }, aside)));
}

/**
 * Loads and draws now, and again every few seconds while the tab is visible. A failure leaves the
 * last drawing in place under a notice that gives its age. The result loads again at once.
 */
export function keepCurrent<T>(page: Page, seconds: number, load: (signal: AbortSignal) => Promise<T>, draw: (data: T) => void): () => Promise<void> {
  const notice = alertBox();
  notice.classList.add("stale");
  page.main.prepend(notice);
  let timer: number | undefined;
  let latest = new AbortController();
  let drawnAt: number | undefined;

  async function refresh(): Promise<void> {
    clearTimeout(timer);
    latest.abort();
    latest = new AbortController();
    const signal = AbortSignal.any([latest.signal, page.signal]);
    const [result] = await Promise.allSettled([load(signal)]);
    if (signal.aborted) return;
    timer = setTimeout(refreshIfVisible, seconds * 1000);
    if (result.status === "rejected") {
      const age = drawnAt ? ` What is shown is stale: it is from ${new Date(drawnAt).toLocaleString()}.` : "";
      show(notice, `${messageOf(result.reason)}${age} This page keeps trying.`);
      return;
    }
    drawnAt = now();
    show(notice);
    draw(result.value);
  }

  function refreshIfVisible(): void {
    if (!document.hidden && !page.signal.aborted) void refresh();
  }

  document.addEventListener("visibilitychange", refreshIfVisible, { signal: page.signal });
  void refresh();
  return refresh;
}

/** Appends a view that is drawn whole from what load returns, and keeps it current. */
export function liveView<T>(page: Page, load: (signal: AbortSignal) => Promise<T>, draw: (data: T) => Child): () => Promise<void> {
  const view = h("div", { class: "stack" }, loading());
  page.main.append(view);
  return keepCurrent(page, 3, load, (data) => show(view, draw(data)));
}
