import { randomUUID } from "node:crypto";
import { type TestContext, after, test } from "node:test";
import * as e2b from "e2b";
import { NEWEST, drive } from "./driver.ts";

export const Sandbox = drive(e2b.Sandbox);

/** A sandbox for the tests that leave its state alone. */
export const shared = await Sandbox.create({ timeoutMs: 3_600_000, envs: { FROM_CREATE: "é 1" } });
after(() => shared.kill());

/** Declares a test of what only the newest client has. */
export function newest(name: string, body: (t: TestContext) => Promise<void>) {
  if (NEWEST) test(name, body);
}

export async function create(t: TestContext, options: e2b.SandboxOpts = {}, template = "base") {
  const sandbox = await Sandbox.create(template, options);
  t.after(() => Sandbox.kill(sandbox.sandboxId));
  return sandbox;
}

export const unique = () => randomUUID().slice(0, 8);
export const newFolder = () => `/home/user/${unique()}`;
