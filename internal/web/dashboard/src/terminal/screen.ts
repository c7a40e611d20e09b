// Draws a terminal with xterm.js, and reads its keys.

import type { Terminal } from "./vendor/xterm-6.0.0.min.js";
import { h } from "../dom.ts";

const theme = {
  background: "#0b0d14", foreground: "#e8eaf4", cursor: "#a3a8ff",
  red: "#ff7b85", brightRed: "#ff939b", green: "#34c78f", brightGreen: "#4fd6a0", blue: "#8fa8ff", brightBlue: "#a9bcff",
};

/** What follows the escape in a terminal's answer to a program's question, such as where the cursor is. No key sends it. */
const answer = /^(\[[?>]?[\d;]+(\$y|[cnRt])|[\]P].)/;

export class Screen {
  readonly terminal: Terminal;
  /** How many pieces of old output wait to be drawn. */
  private replaying = 0;

  private constructor(terminal: Terminal) {
    this.terminal = terminal;
  }

  /** Fills parent until signal aborts. Shift+Esc calls leave. */
  static async mount(parent: HTMLElement, signal: AbortSignal, leave: () => void): Promise<Screen> {
    // The paths are those of the compiled script, which lies beside vendor.
    const [xterm, addon] = await Promise.all([import("./vendor/xterm-6.0.0.min.js"), import("./vendor/xterm-addon-fit-0.11.0.min.js")]);
    signal.throwIfAborted();
    const fontFamily = getComputedStyle(parent).getPropertyValue("--mono");
    const terminal = new xterm.Terminal({ cursorBlink: true, fontFamily, fontSize: 13, scrollback: 5000, theme });
    const [fitter, frame] = [new addon.FitAddon(), h("div", {})];
    parent.replaceChildren(frame);
    terminal.loadAddon(fitter);
    terminal.open(frame);
    terminal.attachCustomKeyEventHandler((event) => {
      const leaving = event.shiftKey && event.key === "Escape";
      if (leaving) leave();
      return !leaving;
    });
    const fit = (): void => {
      if (frame.clientHeight > 0) fitter.fit();
    };
    fit();
    const observer = new ResizeObserver(fit);
    observer.observe(frame);
    signal.addEventListener("abort", () => {
      observer.disconnect();
      terminal.dispose();
    });
    return new Screen(terminal);
  }

  /** Passes on input as bytes, one a character. The questions in old output were answered then, and a second answer would be taken for typing. */
  onInput(listener: (bytes: string) => void): void {
    this.terminal.onBinary(listener);
    this.terminal.onData((text) => {
      if (this.replaying > 0 && text.startsWith("\x1b") && answer.test(text.slice(1))) return;
      listener(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));
    });
  }

  draw(data: Uint8Array | string, old: boolean, drawn: () => void): void {
    if (old) this.replaying++;
    this.terminal.write(data, () => {
      if (old) this.replaying--;
      drawn();
    });
  }
}
