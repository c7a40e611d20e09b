import assert from "node:assert/strict";
import { test } from "node:test";
import { Sandbox } from "@e2b/code-interpreter";
import * as e2b from "e2b";
import { drive } from "./driver.ts";

test("the code interpreter", async (t) => {
  const created = await Sandbox.create({ timeoutMs: 3_600_000 });
  const sandbox = drive(created, "Sandbox", created.sandboxId);
  t.after(() => created.kill());

  const first = await sandbox.runCode("kept = 41; print('✓' * 100000)");
  assert.equal(first.logs.stdout.join(""), "✓".repeat(100000) + "\n");
  assert.equal((await sandbox.runCode("kept + 1")).text, "42");

  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  assert.deepEqual((await sandbox.listCodeContexts()).at(-1), { id: context.id, language: "python", cwd: "/tmp" });
  assert.equal((await sandbox.runCode("import os; os.getcwd()", { context })).text, "/tmp");
  await sandbox.restartCodeContext(context);
  assert.equal((await sandbox.runCode("os", { context })).error?.name, "NameError");
  await sandbox.removeCodeContext(context);
  await assert.rejects(sandbox.runCode("1", { context }), e2b.NotFoundError);
});
