// What every page is given, and how it stays current.

import { h } from "./dom.ts";
import { messageOf } from "./format.ts";
import type { Caller } from "./types.ts";

export interface Page {
  main: HTMLElement;
  caller: Caller;
  /** Aborts when the user leaves the page. */
  signal: AbortSignal;
}

/** An error message that is hidden while empty, and read out when set. */
export const alertBox = (): HTMLElement => h("p", { class: "notice expired", role: "alert" });

/**
 * Loads and draws now, and again every few seconds while the tab is visible. A failure leaves the
 * last drawing in place under a notice. The result loads again at once.
 */
export function keepCurrent<T>(page: Page, seconds: number, load: () => Promise<T>, draw: (data: T) => void): () => Promise<void> {
  const notice = alertBox();
  page.main.prepend(notice);
  let timer: number | undefined;
  let latest = 0;

  async function refresh(): Promise<void> {
    clearTimeout(timer);
    const turn = ++latest;
    const [result] = await Promise.allSettled([load()]);
    if (turn !== latest || page.signal.aborted) return;
    timer = setTimeout(refreshIfVisible, seconds * 1000);
    const problem = result.status === "rejected" ? `${messageOf(result.reason).replace(/[^.?]$/, "$&.")} This page keeps trying.` : "";
    if (notice.textContent !== problem) notice.textContent = problem;
    if (result.status === "fulfilled") draw(result.value);
  }

  function refreshIfVisible(): void {
    if (!document.hidden && !page.signal.aborted) void refresh();
  }

  document.addEventListener("visibilitychange", refreshIfVisible, { signal: page.signal });
  void refresh();
  return refresh;
}
