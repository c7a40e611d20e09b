// Buttons that change something, and the report of how that went.

import { confirm } from "./dialog.ts";
import { type Child, h, show } from "./dom.ts";
import { messageOf } from "./format.ts";
import { alertBox, type Page } from "./page.ts";
import { button } from "./widgets.ts";

const reportLifeMs = 60_000;

export interface Action {
  name: string;
  hint?: string;
  style?: string;
  off?: boolean;
  ask?: [question: string, consequence: string];
  /** Resolves to a message, where the page itself would not show the result. */
  run: () => Promise<Child | void>;
}

/** Runs actions. A report lasts until the next action, a press of Dismiss, or for a minute. */
export class Actions {
  private readonly failure = alertBox();
  private readonly result = h("p", { class: "notice running", role: "status" });
  readonly element = h("div", { class: "reports" }, this.failure, this.result);
  private readonly allowed: boolean;
  private readonly refresh: () => Promise<void> | void;
  private readonly pressed = new Set<EventTarget | null>();
  private expiry: number | undefined;

  constructor(page: Page, refresh: () => Promise<void> | void) {
    this.allowed = page.canChange;
    this.refresh = refresh;
  }

  /** A read-only key gets no buttons. */
  buttons(...actions: (Action | false | undefined)[]): Child {
    return this.allowed && actions.map((action) => action && button(action.name, (event) => this.press(action, event.currentTarget),
      { style: action.style, title: action.hint, off: action.off }));
  }

  clearFailure(): void {
    show(this.failure);
  }

  private clear(): void {
    clearTimeout(this.expiry);
    show(this.failure);
    show(this.result);
  }

  /** Ignores a button whose last press is still being carried out. */
  private press(action: Action, control: EventTarget | null): void {
    if (this.pressed.has(control)) return;
    this.pressed.add(control);
    void this.perform(action).finally(() => this.pressed.delete(control));
  }

  async perform(action: Action): Promise<void> {
    if (action.ask && !(await confirm(...action.ask, action.name))) return;
    this.clear();
    const running = action.run();
    // A form shows its own progress.
    if (!document.querySelector("dialog[open]")) show(this.result, `${action.name}…`);
    const [outcome] = await Promise.allSettled([running]);
    show(this.result);
    const message = outcome.status === "rejected" ? `${action.name} failed. ${messageOf(outcome.reason)}` : outcome.value;
    if (message) {
      show(outcome.status === "rejected" ? this.failure : this.result, h("span", {}, message), button("Dismiss", () => this.clear(), { style: "quiet" }));
      clearTimeout(this.expiry);
      this.expiry = setTimeout(() => this.clear(), reportLifeMs);
    }
    void this.refresh();
  }
}
