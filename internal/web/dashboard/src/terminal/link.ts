// The connection to a shell. It outlasts its WebSockets: output goes on from the last offset, and keys that were not
// confirmed are sent again under the same id, which the guest writes once. docs/api.md describes the messages.

import { apiURL, key, route } from "../api.ts";
import { messageOf, size } from "../format.ts";
import type { TerminalEvent } from "../types.ts";

/** With base64, this stays within the limit on a message. */
const maxInputBytes = 48 << 10;
/** The server speaks every 5 s, so a connection that is silent for this long is dead. */
const silenceMs = 15_000;
const [firstRetryMs, lastRetryMs] = [250, 3000];

export interface Shell {
  sandbox: string;
  /** A command's id or pid. */
  command: string;
  boots: number;
}

export type Ending = Extract<TerminalEvent, { type: "exit" | "lost" | "error" }>;

interface Listener {
  /** Old output is what another terminal has had. Call shown once it is drawn. */
  output(data: Uint8Array | string, old: boolean, shown: () => void): void;
  /** Says that attached or trouble has changed. */
  changed(): void;
  ended(ending: Ending): void;
}

export class Link {
  /** Whether output has begun. It does not while the sandbox sleeps. */
  attached = false;
  /** Why there is no connection, while there is none. */
  trouble: string | undefined;

  private readonly shell: Shell;
  private readonly listener: Listener;
  private socket: WebSocket | undefined;
  /** Ends a silent socket, or else makes the next. */
  private timer: number | undefined;
  private retryMs = firstRetryMs;
  private offset = 0;
  private oldUntil = 0;
  /** Bytes that wait for their turn, one a character. */
  private typed = "";
  private unconfirmed: { id: string; data: string } | undefined;
  private size: { cols: number; rows: number } | undefined;

  constructor(shell: Shell, listener: Listener) {
    this.shell = shell;
    this.listener = listener;
    this.connect();
  }

  /** Takes bytes, one a character. */
  write(bytes: string): void {
    this.typed += bytes;
    this.sendNextKeys();
  }

  resize(cols: number, rows: number): void {
    this.size = { cols, rows };
    this.send({ size: this.size });
  }

  /** Leaves the shell running. */
  close(): void {
    clearTimeout(this.timer);
    if (!this.socket) return;
    this.socket.onopen = this.socket.onmessage = this.socket.onclose = null;
    this.socket.close();
    this.socket = undefined;
  }

  private connect(): void {
    const url = apiURL(route`/sandboxes/${this.shell.sandbox}/commands/${this.shell.command}/terminal`, { offset: this.offset, boots: this.shell.boots });
    url.protocol = url.protocol.replace("http", "ws");
    this.socket = new WebSocket(url, ["torpor.terminal", `torpor.key.${key.get()}`]);
    this.socket.onopen = () => this.send({ size: this.size, ...this.unconfirmed });
    this.socket.onclose = () => this.retry("The connection was lost.");
    this.socket.onmessage = ({ data }) => {
      this.awaitSign();
      this.receive(JSON.parse(data));
    };
    this.awaitSign();
  }

  private awaitSign(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.retry("The server has stopped answering."), silenceMs);
  }

  private retry(trouble: string): void {
    this.close();
    this.timer = setTimeout(() => this.connect(), this.retryMs * (0.5 + Math.random()));
    this.retryMs = Math.min(2 * this.retryMs, lastRetryMs);
    this.trouble = trouble;
    this.listener.changed();
  }

  private recovered(): void {
    this.trouble = undefined;
    this.listener.changed();
  }

  private send(message: object): void {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify(message));
  }

  private sendNextKeys(): void {
    if (this.unconfirmed || !this.typed) return;
    this.unconfirmed = { id: crypto.getRandomValues(new BigUint64Array(2)).join("x"), data: btoa(this.typed.slice(0, maxInputBytes)) };
    this.typed = this.typed.slice(maxInputBytes);
    this.send(this.unconfirmed);
  }

  private receive(event: TerminalEvent): void {
    switch (event.type) {
      case "alive":
        // With keys waiting, the trouble may be that the sandbox cannot wake.
        if (this.trouble && !this.unconfirmed) this.recovered();
        break;
      case "start":
        if (!this.attached) this.oldUntil = event.offset ?? 0;
        this.attached = true;
        if (!this.unconfirmed) this.retryMs = firstRetryMs;
        this.recovered();
        break;
      case "written":
        if (event.id === this.unconfirmed?.id) this.unconfirmed = undefined;
        this.retryMs = firstRetryMs;
        if (this.trouble) this.recovered();
        this.sendNextKeys();
        break;
      case "output":
        this.draw(Uint8Array.from(atob(event.data ?? ""), (byte) => byte.charCodeAt(0)), event.offset);
        break;
      case "gap":
        this.draw(`\r\n[${size(event.missed)} of output was missed]\r\n`, event.offset);
        break;
      case "error":
        this.retry(messageOf(event.error.message));
        break;
      case "exit":
      case "lost":
        this.close();
        this.listener.ended(event);
    }
  }

  private draw(data: Uint8Array | string, end: number): void {
    const old = this.offset < this.oldUntil;
    this.offset = end;
    this.listener.output(data, old, () => this.send({ shown: end }));
  }
}
