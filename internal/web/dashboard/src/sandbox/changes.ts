// What can be done to a sandbox and to a snapshot.

import type { Action } from "../actions.ts";
import { call, route, send } from "../api.ts";
import { type Child, h } from "../dom.ts";
import type { Sandbox, Snapshot } from "../types.ts";
import { sandboxHref } from "../widgets.ts";
import { editSandbox, newSandbox, takeSnapshot } from "./forms.ts";

export function sandboxActions(sb: Sandbox): Action[] {
  const [path, name, expired] = [route`/sandboxes/${sb.id}`, sb.name ?? sb.id, sb.state === "expired"];
  const post = (verb: string, message?: string) => () => send("POST", `${path}/${verb}`).then(() => message);
  const fork = async (): Promise<Child> => {
    const { sandboxes } = await call<{ sandboxes: Sandbox[] }>(`${path}/fork`, { method: "POST", json: {} });
    return sandboxes.map(({ id }) => ["Forked as ", h("a", { href: sandboxHref(id) }, id), "."]);
  };
  return [
    expired
      ? { name: "Recover", style: "primary", run: post("recover") }
      : { name: "Resume", style: "primary", off: sb.state === "running", run: post("resume") },
    { name: "Pause", hint: "Freeze it in memory", off: sb.state !== "running", run: post("pause") },
    { name: "Hibernate", hint: "Save it to disk and free its memory", off: expired || sb.state === "hibernated", run: post("hibernate") },
    { name: "Snapshot", hint: "Keep its files and memory to return to", off: expired, run: () => takeSnapshot(sb) },
    { name: "Fork", hint: "Copy it, with its running processes", off: expired, run: fork },
    { name: "Edit", hint: "Change its name, size, clocks and labels", run: () => editSandbox(sb) },
    { name: "Reboot", off: expired, ask: [`Reboot ${name}?`, "Every process in it ends. Its files are kept."], run: post("reboot", "Rebooted. Its files were kept.") },
    { name: "Delete", style: "danger", ask: [`Delete ${name}?`, "Its files and memory are removed for good. Its snapshots are kept."], run: () => send("DELETE", path) },
  ];
}

export function rollBack(snapshot: Snapshot, sb: Sandbox): Action {
  const name = snapshot.name ?? snapshot.id;
  return {
    name: "Roll back", style: "quiet", ask: [`Roll back to ${name}?`, "The sandbox's present state is first kept as another snapshot."],
    run: async () => {
      const { kept } = await call<{ kept: Snapshot }>(route`/sandboxes/${sb.id}/rollback`, { method: "POST", json: { snapshot: snapshot.id } });
      return `Rolled back to ${name}. Snapshot ${kept.id} undoes that.`;
    },
  };
}

export function snapshotActions(snapshot: Snapshot): Action[] {
  return [
    { name: "Start from", hint: "Make a new sandbox from it", style: "quiet", run: () => newSandbox({ snapshot: snapshot.id }) },
    {
      name: "Remove", style: "quiet", ask: [`Remove snapshot ${snapshot.name ?? snapshot.id}?`, "This cannot be undone. Sandboxes made from it are not affected."],
      run: () => send("DELETE", route`/snapshots/${snapshot.id}`),
    },
  ];
}
