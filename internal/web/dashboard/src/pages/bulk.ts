// Acts on several sandboxes at once.

import type { Action } from "../actions.ts";
import { route, send } from "../api.ts";
import { count, messageOf } from "../format.ts";
import type { Sandbox } from "../types.ts";

/** Half of the browser's connections stay free for the list, and for other tabs. */
const atOnce = 3;
const namesShown = 5;

const nameOf = (sb: Sandbox): string => sb.name ?? sb.id;
const abridge = (items: string[], separator: string): string =>
  items.slice(0, namesShown).join(separator) + (items.length > namesShown ? ` and ${items.length - namesShown} more` : "");

/** Tries every sandbox, whichever fail. */
async function forEach(sandboxes: Sandbox[], done: string, change: (path: string) => Promise<void>): Promise<string> {
  const queue = sandboxes.values();
  const failures: string[] = [];
  await Promise.all(Array.from({ length: atOnce }, async () => {
    for (const sb of queue) await change(route`/sandboxes/${sb.id}`).catch((error: unknown) => failures.push(`${nameOf(sb)}: ${messageOf(error)}`));
  }));
  const all = count(sandboxes.length, "sandbox", "sandboxes");
  if (failures.length > 0) throw new Error(`${done} ${sandboxes.length - failures.length} of ${all}. ${abridge(failures, " ")}`);
  return `${done} ${all}.`;
}

/** Each action passes over the sandboxes that it would not change. */
export function bulkActions(chosen: Sandbox[]): Action[] {
  const move = (name: string, done: string, from: string[]): Action => {
    const movable = chosen.filter((sb) => from.includes(sb.state));
    return { name, off: movable.length === 0, run: () => forEach(movable, done, (path) => send("POST", `${path}/${name.toLowerCase()}`)) };
  };
  return [
    move("Resume", "Resumed", ["paused", "hibernated"]),
    move("Pause", "Paused", ["running"]),
    move("Hibernate", "Hibernated", ["running", "paused"]),
    {
      name: "Delete", style: "danger", off: chosen.length === 0,
      ask: [`Delete ${count(chosen.length, "sandbox", "sandboxes")}?`, `The files and memory of ${abridge(chosen.map(nameOf), ", ")} are removed for good. Snapshots are kept.`],
      run: () => forEach(chosen, "Deleted", (path) => send("DELETE", path)),
    },
  ];
}
