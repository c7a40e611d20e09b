// Calls every public method of the sandbox classes, in the newest client and in the year-old one.

import assert from "node:assert/strict";
import { test } from "node:test";
import { HIBERNATE, called, hibernations, publicMethods } from "./driver.ts";
import "./sandbox.ts";
import "./commands.ts";
import "./files.ts";
import "./code.ts";

test("every public method was called", () => {
  const methods = publicMethods();
  for (const sample of ["Sandbox.runCode", "Sandbox.static kill", "Filesystem.read", "Pty.resize", "WatchHandle.stop"]) {
    assert.ok(methods.includes(sample), sample);
  }
  assert.deepEqual(
    methods.filter((method) => !called.has(method)),
    [],
  );
  assert.equal(hibernations > 0, HIBERNATE);
});
