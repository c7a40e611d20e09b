// What the tabs of a sandbox's page have in common.

import { now } from "../clock.ts";
import { type Child, h, show } from "../dom.ts";
import { messageOf, sentence } from "../format.ts";
import { alertBox } from "../page.ts";
import type { Sandbox } from "../types.ts";
import { button, empty, loading, note } from "../widgets.ts";

/** The most rows that a tab draws of what a guest has listed. */
export const maxRows = 1000;

export interface Tab {
  element: HTMLElement;
  /** Runs at each refresh of the page, so it must wake nothing. It resolves to the function that draws. */
  load(sandbox: Sandbox | undefined, signal: AbortSignal): Promise<() => void>;
}

/** A view that is loaded only when the user asks, since loading needs the guest or is slow. */
export class OnRequest {
  private readonly failure = alertBox();
  private readonly view = h("div", {});
  private readonly age = h("span", {});
  private readonly trigger = h("span", {});
  readonly control = h("div", { class: "row" }, this.age, this.trigger);
  readonly element = h("div", { class: "stack" }, this.failure, this.view);
  private readonly what: string;
  private readonly fetch: () => Promise<Child>;
  private asked = 0;
  private sandbox: Sandbox | undefined;

  /** What names the view in its button, as in "files". */
  constructor(what: string, fetch: () => Promise<Child>) {
    this.what = what;
    this.fetch = fetch;
  }

  /** Says what asking would do to the sandbox in its present state. */
  update(sandbox: Sandbox | undefined): void {
    this.sandbox = sandbox;
    const awake = sandbox?.state === "running";
    const verb = this.asked ? "refresh" : `list ${this.what}`;
    show(this.trigger, button(awake ? sentence(verb) : `Wake and ${verb}`, () => void this.load(), { style: this.asked ? undefined : "primary" }));
    if (this.asked) return;
    show(this.view, empty(`Only the sandbox itself can list its ${this.what}`, awake ? "Asking counts as use, and puts off its sleep." : `It is ${sandbox?.state}, and asking wakes it.`));
  }

  async load(): Promise<void> {
    const turn = ++this.asked;
    if (this.sandbox) this.update(this.sandbox);
    show(this.failure);
    if (turn === 1) show(this.view, loading());
    show(this.age, note("Loading…"));
    const [result] = await Promise.allSettled([this.fetch()]);
    if (turn !== this.asked) return;
    show(this.age, result.status === "fulfilled" && note(`As of ${new Date(now()).toLocaleTimeString()}`));
    show(this.view, result.status === "fulfilled" && result.value);
    show(this.failure, result.status === "rejected" && messageOf(result.reason));
  }

  /** Makes a tab whose refresh only renews this view's button. */
  tab(element: HTMLElement): Tab {
    return { element, load: (sandbox) => Promise.resolve(() => this.update(sandbox)) };
  }
}

export const overflow = (total: number, advice: string): Child =>
  total > maxRows && note(`The first ${maxRows.toLocaleString()} of ${total.toLocaleString()}. ${advice}`);
