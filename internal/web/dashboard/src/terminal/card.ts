// A shell in the sandbox. It starts only when asked for, since that wakes the sandbox. The tab remembers it, and
// attaches to it again when the user comes back.

import { call, request, route } from "../api.ts";
import { type Child, h, show } from "../dom.ts";
import { messageOf } from "../format.ts";
import type { Page } from "../page.ts";
import type { Sandbox } from "../types.ts";
import { button, card } from "../widgets.ts";
import { type Ending, Link, type Shell } from "./link.ts";
import { Screen } from "./screen.ts";

const shellItem = (sandbox: string): string => `torpor.shell.${sandbox}`;

/** One screen, and the shell that it shows. */
interface Session {
  stop: AbortController;
  /** The sandbox's memoryLostAt when the session began. */
  memoryLostAt?: string;
  screen?: Screen;
  shell?: Shell;
  link?: Link;
  ending?: Ending;
}

export class TerminalCard {
  private readonly controls = h("div", { class: "row" });
  private readonly frame = h("div", { class: "screen", hidden: true });
  private readonly note = h("p", { class: "muted small", role: "status" });
  readonly element = card("Terminal", this.controls, h("div", { class: "stack" }, this.frame, this.note));
  private readonly page: Page;
  private sandbox: Sandbox | undefined;
  private session: Session | undefined;
  private failure: string | undefined;
  private filling = false;

  constructor(page: Page) {
    this.page = page;
    page.signal.addEventListener("abort", () => this.session?.stop.abort());
  }

  update(sandbox: Sandbox | undefined): void {
    const remembered = sandbox && !this.sandbox && this.page.canChange && sessionStorage.getItem(shellItem(sandbox.id));
    this.sandbox = sandbox;
    if (!sandbox) this.detach();
    this.draw();
    if (remembered) void this.open(JSON.parse(remembered), false);
  }

  /** Shows a running command. The shell that was shown runs on. */
  attach(pid: number): void {
    if (this.sandbox) void this.open({ sandbox: this.sandbox.id, command: String(pid), boots: this.sandbox.boots }, true);
  }

  private draw(): void {
    const live = this.session && !this.session.ending;
    this.filling &&= this.session !== undefined;
    this.element.hidden = !this.sandbox || !this.page.canChange;
    this.element.classList.toggle("filled", this.filling);
    this.frame.hidden = !this.session;
    show(this.controls,
      live ? button("Close terminal", () => void this.hangUp()) : button("Open terminal", () => void this.open(undefined, true), { off: this.sandbox?.state === "expired" }),
      this.session && button(this.filling ? "Shrink" : "Fill the window", () => this.toggleFilling()));
    show(this.note, this.status());
  }

  private status(): Child {
    if (!this.session) return this.failure ? h("span", { class: "failed" }, this.failure) : "Looking at this page never wakes the sandbox. Opening a terminal does.";
    const { link, ending } = this.session;
    if (ending) return this.explain(ending, this.session);
    if (link?.trouble) return h("span", { class: "failed" }, `${link.trouble} Reconnecting to the same shell. What you type is kept, and sent then.`);
    if (!link?.attached) return link && this.sandbox?.state !== "running" ? "Your shell sleeps with the sandbox. Resume it, or type, to wake both." : "Connecting…";
    return [h("kbd", {}, "Shift+Esc"), " moves the focus out. An idle terminal lets the sandbox sleep, and typing wakes it."];
  }

  private explain(ending: Ending, session: Session): Child {
    if (ending.type === "exit") return `The shell exited with status ${ending.exit.code}.`;
    if (ending.error.code !== "conflict") return messageOf(ending.error.message);
    if (this.sandbox?.memoryLostAt !== session.memoryLostAt) return h("span", { class: "failed" }, "The shell was lost to a fault. The events say which.");
    return "The shell ended with the other processes, as it does at a reboot or a rollback. Open another to go on.";
  }

  private toggleFilling(): void {
    this.filling = !this.filling;
    this.draw();
    this.session?.screen?.terminal.focus();
  }

  private detach(): void {
    this.session?.stop.abort();
    this.session = this.failure = undefined;
  }

  private async hangUp(): Promise<void> {
    const shell = this.session?.shell;
    this.detach();
    this.draw();
    if (shell) await this.end(shell);
  }

  private async end({ sandbox, command, boots }: Shell): Promise<void> {
    sessionStorage.removeItem(shellItem(sandbox));
    try {
      await request(route`/sandboxes/${sandbox}/commands/${command}/hang-up`, { method: "POST", query: { boots } }, (response) => response.text());
    } catch (error) {
      this.failure = `The shell may still be running, and is then listed under Commands. ${messageOf(error)}`;
      this.draw();
    }
  }

  /** Attaches to a shell, or starts one. */
  private async open(existing: Shell | undefined, focus: boolean): Promise<void> {
    if (!this.sandbox) return;
    const sandbox = this.sandbox.id;
    this.detach();
    const session: Session = (this.session = { stop: new AbortController(), memoryLostAt: this.sandbox.memoryLostAt });
    const { signal } = session.stop;
    this.draw();
    try {
      const screen = (session.screen = await Screen.mount(this.frame, signal, () => this.controls.querySelector("button")?.focus()));
      let typedAhead = "";
      screen.onInput((bytes) => (session.link ? session.link.write(bytes) : (typedAhead += bytes)));
      if (focus) {
        screen.terminal.focus();
        this.element.scrollIntoView({ block: "nearest" });
      }
      const shell = existing ?? (await start(sandbox, screen));
      if (signal.aborted) return await this.end(shell);
      this.connect(session, screen, shell).write(typedAhead);
    } catch (error) {
      if (signal.aborted) return;
      this.detach();
      this.failure = `The terminal did not open. ${messageOf(error)}`;
    }
    this.draw();
  }

  private connect(session: Session, screen: Screen, shell: Shell): Link {
    sessionStorage.setItem(shellItem(shell.sandbox), JSON.stringify(shell));
    const link = new Link(shell, {
      output: (data, old, shown) => screen.draw(data, old, shown),
      changed: () => this.draw(),
      ended: (ending) => {
        sessionStorage.removeItem(shellItem(shell.sandbox));
        session.ending = ending;
        this.draw();
      },
    });
    [session.shell, session.link] = [shell, link];
    const resize = (): void => link.resize(screen.terminal.cols, screen.terminal.rows);
    resize();
    screen.terminal.onResize(resize);
    session.stop.signal.addEventListener("abort", () => link.close());
    return link;
  }
}

async function start(sandbox: string, { terminal: { cols, rows } }: Screen): Promise<Shell> {
  const json = { terminal: { cols, rows }, env: { TERM: "xterm-256color" }, background: true };
  const { id, boots } = await call<{ id: string; boots: number }>(route`/sandboxes/${sandbox}/commands`, { method: "POST", json });
  return { sandbox, command: id, boots };
}
