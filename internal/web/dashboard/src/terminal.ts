// A shell in the sandbox. It starts only when asked for, since it wakes the sandbox.

import type { Terminal } from "./vendor/xterm-6.0.0.min.js";
import { lines, request, sandboxPath } from "./api.ts";
import { h, show } from "./dom.ts";
import { messageOf, size } from "./format.ts";
import type { Page } from "./page.ts";
import type { CommandEvent, Sandbox } from "./types.ts";
import { button, card } from "./widgets.ts";

const theme = {
  background: "#0b0d14", foreground: "#e8eaf4", cursor: "#a3a8ff",
  red: "#ff7b85", brightRed: "#ff939b", green: "#34c78f", brightGreen: "#4fd6a0", blue: "#8fa8ff", brightBlue: "#a9bcff",
};

export class TerminalCard {
  private readonly control = h("div", {});
  private readonly screen = h("div", { class: "screen", hidden: true });
  private readonly note = h("p", { class: "muted small", role: "status" });
  readonly element = card("Terminal", this.control, h("div", { class: "stack" }, this.screen, this.note));
  private readonly page: Page;
  private sandbox: Sandbox | undefined;
  private session: AbortController | undefined;
  /** Why the shell ended, once it has. */
  private ending: string | undefined;

  constructor(page: Page) {
    this.page = page;
    page.signal.addEventListener("abort", () => this.session?.abort());
  }

  update(sandbox: Sandbox | undefined): void {
    this.sandbox = sandbox;
    this.element.hidden = !sandbox || this.page.caller.role === "read-only";
    this.screen.hidden = !this.session;
    if (this.session && !this.ending) {
      show(this.control, button("Close terminal", () => this.close()));
      show(this.note, h("kbd", {}, "Shift+Esc"), " moves the focus out. An idle terminal lets the sandbox sleep, and typing wakes it.");
    } else {
      show(this.control, button("Open terminal", () => void this.open(), { off: sandbox?.state === "expired" }));
      show(this.note, this.ending ?? "Looking at this page never wakes the sandbox. Opening a terminal does.");
    }
  }

  private close(): void {
    this.session?.abort();
    this.session = this.ending = undefined;
    this.update(this.sandbox);
  }

  private async open(): Promise<void> {
    this.close();
    const { signal } = (this.session = new AbortController());
    this.update(this.sandbox);
    const ending = await this.run(signal).catch((error: unknown) => `The terminal was cut off. ${messageOf(error)}`);
    if (signal.aborted) return;
    this.ending = ending;
    this.update(this.sandbox);
  }

  /** Resolves to the reason that the shell ended. */
  private async run(signal: AbortSignal): Promise<string> {
    const path = `${sandboxPath(this.sandbox?.id ?? "")}/commands`;
    const terminal = await this.mount(signal);
    const keyboard = new Keyboard(terminal, () => this.sandbox?.state === "running");
    const json = { terminal: { cols: terminal.cols, rows: terminal.rows }, env: { TERM: "xterm-256color" }, hangUp: true };
    try {
      for await (const event of lines<CommandEvent>(await request(path, { method: "POST", json, signal }))) {
        switch (event.type) {
          case "start":
            keyboard.connect(`${path}/${encodeURIComponent(event.id)}`);
            break;
          case "stdout":
          case "stderr":
            // Waiting for the screen keeps a flood of output from piling up in the page.
            await new Promise<void>((done) => terminal.write(Uint8Array.from(atob(event.data), (byte) => byte.charCodeAt(0)), done));
            break;
          case "gap":
            terminal.write(`\r\n[${size(event.missed)} of output was missed]\r\n`);
            break;
          case "exit":
            return `The shell exited with status ${event.exit.code}.`;
          case "error":
            throw new Error(event.error.message);
        }
      }
      throw new Error("the server closed the connection.");
    } finally {
      keyboard.connect(undefined);
    }
  }

  private async mount(signal: AbortSignal): Promise<Terminal> {
    const [xterm, addon] = await Promise.all([import("./vendor/xterm-6.0.0.min.js"), import("./vendor/xterm-addon-fit-0.11.0.min.js")]);
    signal.throwIfAborted();
    const fontFamily = getComputedStyle(this.screen).getPropertyValue("--mono");
    const terminal = new xterm.Terminal({ cursorBlink: true, fontFamily, fontSize: 13, scrollback: 5000, theme });
    const [fitter, frame] = [new addon.FitAddon(), h("div", {})];
    this.screen.replaceChildren(frame);
    terminal.loadAddon(fitter);
    terminal.open(frame);
    fitter.fit();
    terminal.attachCustomKeyEventHandler((event) => {
      const leaving = event.shiftKey && event.key === "Escape";
      if (leaving) this.control.querySelector("button")?.focus();
      return !leaving;
    });
    terminal.focus();
    const observer = new ResizeObserver(() => fitter.fit());
    observer.observe(frame);
    signal.addEventListener("abort", () => {
      observer.disconnect();
      terminal.dispose();
    });
    return terminal;
  }
}

/** Sends typing and changes of size one request at a time, so that they arrive in order. */
class Keyboard {
  private readonly terminal: Terminal;
  private path: string | undefined;
  private typed = "";
  private resized = false;
  private sending = false;

  constructor(terminal: Terminal, isAwake: () => boolean) {
    this.terminal = terminal;
    terminal.onData((text) => {
      this.typed += text;
      void this.flush();
    });
    terminal.onResize(() => {
      this.resized = true;
      // For a sleeper the new size waits for the next key: moving a window is only looking.
      if (isAwake()) void this.flush();
    });
  }

  connect(path: string | undefined): void {
    this.path = path;
    void this.flush();
  }

  private async flush(): Promise<void> {
    if (this.sending) return;
    this.sending = true;
    while (this.path && (this.typed || this.resized)) {
      const [path, body, resized] = [this.path, this.typed, this.resized];
      [this.typed, this.resized] = ["", false];
      try {
        if (resized) await request(`${path}/resize`, { method: "POST", json: { cols: this.terminal.cols, rows: this.terminal.rows } });
        if (body) await request(`${path}/input`, { method: "POST", body });
      } catch (error) {
        if (this.path) this.terminal.write(`\r\n[Not sent. ${messageOf(error)}]\r\n`);
      }
    }
    this.sending = false;
  }
}
