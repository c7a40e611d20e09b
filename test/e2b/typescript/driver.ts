// Notes which of the client's methods a suite calls and, with --hibernate, hibernates before each.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import * as e2b from "e2b";

export const NEWEST = "SandboxNotFoundError" in e2b;
export const HIBERNATE = process.argv.includes("--hibernate");
export const called = new Set<string>();
export let hibernations = 0;

const KINDS = ["Sandbox", "Filesystem", "Commands", "Pty", "Git", "CommandHandle", "CommandInputHandle", "WatchHandle"];
const PARTS: Record<string, string> = { files: "Filesystem", commands: "Commands", pty: "Pty", git: "Git" };

/** Reads the type declarations, since at run time private methods look like public ones. */
export function publicMethods(): string[] {
  const declarations = ["e2b", "@e2b/code-interpreter"]
    .map((name) => readFileSync(new URL(`../node_modules/${name}/dist/index.d.ts`, import.meta.url), "utf8"))
    .join("\n")
    .replaceAll(/\/\*\*.*?\*\//gs, "");
  const methods = new Set<string>();
  for (const [, name, body] of declarations.matchAll(/^(?:export )?declare class (\w+)(.*?)^}/gms)) {
    const kind = name.replace("SandboxApi", "Sandbox");
    for (const [, method] of body.matchAll(/^ +((?:static )?\w+)[(<]/gm)) {
      if (KINDS.includes(kind) && method !== "constructor") methods.add(`${kind}.${method}`);
    }
  }
  return [...methods];
}

function hibernate(method: string, id?: string) {
  if (!HIBERNATE || !id) return;
  const { status, stderr } = spawnSync("torpor", ["hibernate", id], { encoding: "utf8" });
  if (status !== 0) return assert.match(stderr, /not found|no sandbox/);
  hibernations++;
  // These send no request, so nothing else would wake it.
  if (method === "wait" || method === "close") spawnSync("torpor", ["resume", id]);
}

function driveResult(value: unknown, id?: string): unknown {
  if (value instanceof Promise) return value.then((settled) => driveResult(settled, id));
  if (Array.isArray(value)) return value.map((item) => driveResult(item, id));
  if (value instanceof e2b.Sandbox) return drive(value, "Sandbox", value.sandboxId);
  const kind = value?.constructor.name ?? "";
  return KINDS.includes(kind) ? drive(value as object, kind, id) : value;
}

export function drive<T extends object>(target: T, kind = "Sandbox", id?: string): T {
  return new Proxy(target, {
    get(_, name) {
      const value = Reflect.get(target, name);
      if (typeof name !== "string") return value;
      if (Object.hasOwn(PARTS, name)) return drive(value as object, PARTS[name], id);
      if (typeof value !== "function") return value;
      return (...args: unknown[]) => {
        called.add(`${kind}.${typeof target === "function" ? "static " : ""}${name}`);
        hibernate(name, id);
        return driveResult(value.apply(target, args), id);
      };
    },
  });
}
