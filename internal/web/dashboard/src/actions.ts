// The buttons that change a sandbox, and the report of how that went.

import { call, request, sandboxPath } from "./api.ts";
import { type Child, h, show } from "./dom.ts";
import { messageOf } from "./format.ts";
import { alertBox, type Page } from "./page.ts";
import type { Sandbox, Snapshot } from "./types.ts";
import { button, confirm, sandboxHref } from "./widgets.ts";

interface Action {
  name: string;
  hint?: string;
  style?: string;
  off?: boolean;
  ask?: [question: string, consequence: string];
  /** Resolves to a message, where the page itself would not show the result. */
  run: () => Promise<Child>;
}

const send = (path: string, method: "POST" | "DELETE", json?: object): Promise<undefined> => request(path, { method, json }).then(() => undefined);

export class Actions {
  private readonly failure = alertBox();
  private readonly result = h("p", { class: "notice running", role: "status" });
  readonly element = h("div", { style: "display: contents" }, this.failure, this.result);
  private readonly allowed: boolean;
  private readonly refresh: () => Promise<void>;
  private pending: string | undefined;

  constructor(page: Page, refresh: () => Promise<void>) {
    this.allowed = page.caller.role !== "read-only";
    this.refresh = refresh;
  }

  buttons(sb: Sandbox): Node {
    if (!this.allowed) return h("span", { class: "muted" }, "This key can look, but not change anything.");
    const [path, name, expired] = [sandboxPath(sb.id), sb.name ?? sb.id, sb.state === "expired"];
    const post = (verb: string) => () => send(`${path}/${verb}`, "POST");
    const fork = async (): Promise<Child> => {
      const { sandboxes } = await call<{ sandboxes: Sandbox[] }>(`${path}/fork`, { method: "POST", json: {} });
      return sandboxes.map(({ id }) => ["Forked as ", h("a", { href: sandboxHref(id) }, id), "."]);
    };
    return this.row([
      expired
        ? { name: "Recover", style: "primary", run: post("recover") }
        : { name: "Resume", style: "primary", off: sb.state === "running", run: post("resume") },
      { name: "Pause", hint: "Freeze it in memory", off: sb.state !== "running", run: post("pause") },
      { name: "Hibernate", hint: "Save it to disk and free its memory", off: expired || sb.state === "hibernated", run: post("hibernate") },
      { name: "Snapshot", hint: "Keep its files and memory to return to", off: expired, run: post("snapshots") },
      { name: "Fork", hint: "Copy it, with its running processes", off: expired, run: fork },
      { name: "Reboot", off: expired, ask: [`Reboot ${name}?`, "Every process in it ends. Its files are kept."], run: post("reboot") },
      { name: "Delete", style: "danger", ask: [`Delete ${name}?`, "Its files and memory are removed for good. Its snapshots are kept."], run: () => send(path, "DELETE") },
    ]);
  }

  snapshotButtons(snapshot: Snapshot, sb: Sandbox | undefined): Child {
    const name = snapshot.name ?? snapshot.id;
    return this.allowed && this.row([
      {
        name: "Roll back", style: "quiet", off: !sb,
        ask: [`Roll back to ${name}?`, "The sandbox's present state is first kept as another snapshot."],
        run: () => send(`${sandboxPath(sb?.id ?? "")}/rollback`, "POST", { snapshot: snapshot.id }),
      },
      {
        name: "Remove", style: "quiet",
        ask: [`Remove snapshot ${name}?`, "This cannot be undone. Sandboxes made from it are not affected."],
        run: () => send(`/snapshots/${encodeURIComponent(snapshot.id)}`, "DELETE"),
      },
    ]);
  }

  private row(actions: Action[]): Node {
    return h("div", { class: "row" }, actions.map((action) => button(
      this.pending === action.name ? `${action.name}…` : action.name,
      () => void this.perform(action),
      { style: action.style, title: action.hint, off: action.off || this.pending !== undefined })));
  }

  private async perform(action: Action): Promise<void> {
    if (action.ask && !(await confirm(...action.ask, action.name))) return;
    if (this.pending) return;
    this.pending = action.name;
    show(this.failure);
    show(this.result);
    void this.refresh();
    try {
      show(this.result, await action.run());
    } catch (error) {
      show(this.failure, `${action.name} failed. ${messageOf(error)}`);
    }
    this.pending = undefined;
    await this.refresh();
  }
}
