import assert from "node:assert/strict";
import { test } from "node:test";
import * as e2b from "e2b";
import { create, newest, shared } from "./fixtures.ts";
import { eventually } from "./torpor.ts";

const { commands, pty } = shared;
const background = { background: true, stdin: true, timeoutMs: 0 } as const;

test("run", async () => {
  let streamed = "";
  const { exitCode, stdout, stderr } = await commands.run('echo "$FROM_CREATE $OWN $(whoami) $PWD"; echo ✗ >&2', {
    envs: { OWN: "2" },
    user: "root",
    cwd: "/tmp",
    onStdout: (data) => void (streamed += data),
  });
  assert.deepEqual([exitCode, stdout, stderr, streamed], [0, "é 1 2 root /tmp\n", "✗\n", stdout]);
});

test("run fails", async () => {
  const failure = { name: "CommandExitError", exitCode: 7, stdout: "out\n", message: "exit status 7" };
  await assert.rejects(commands.run("echo out; exit 7"), failure);
  await assert.rejects(commands.run("true", { cwd: "/no/such/folder" }), e2b.InvalidArgumentError);
  await assert.rejects(commands.run("true", { user: "nobody-at-all" }), e2b.AuthenticationError);
  await assert.rejects(commands.run("sleep 600", { timeoutMs: 1000 }), e2b.TimeoutError);
});

test("background and reconnect", async () => {
  const started = await commands.run("read line; echo got $line", background);
  await started.disconnect();
  const listed = (await commands.list()).find((process) => process.pid === started.pid);
  assert.deepEqual([listed?.cmd, listed?.args.at(-1)], ["/bin/bash", "read line; echo got $line"]);
  const handle = await commands.connect(started.pid, { timeoutMs: 0 });
  await commands.sendStdin(started.pid, "it\n");
  assert.equal((await handle.wait()).stdout, "got it\n");
});

test("kill", async () => {
  const handle = await commands.run("sleep 600", background);
  assert.equal(await handle.kill(), true);
  await assert.rejects(handle.wait(), { name: "CommandExitError", exitCode: -1, message: "signal: killed" });
  assert.equal(await commands.kill(999999), false);
  await assert.rejects(commands.connect(999999), e2b.NotFoundError);
});

test("pty", async () => {
  let [first, second] = ["", ""];
  const { pid } = await pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData: (data) => void (first += Buffer.from(data)) });
  await pty.sendInput(pid, Buffer.from("echo $TERM $(stty size)\n"));
  await eventually(() => first.includes("xterm-256color 24 80"));
  await pty.resize(pid, { cols: 100, rows: 30 });
  await pty.connect(pid, { timeoutMs: 0, onData: (data) => void (second += Buffer.from(data)) });
  await pty.sendInput(pid, Buffer.from("stty size\n"));
  await eventually(() => first.includes("30 100") && second.includes("30 100"));
  assert.deepEqual([await pty.kill(pid), await pty.kill(999999)], [true, false]);
});

newest("stdin", async () => {
  const cat = await commands.run("cat", background);
  await cat.sendStdin("one ");
  const input = commands.streamInput(cat.pid);
  await input.send("two ");
  await input.send(Buffer.from("three"));
  await input.close();
  await cat.closeStdin();
  assert.equal((await cat.wait()).stdout, "one two three");

  const count = await commands.run("wc -c", background);
  await commands.closeStdin(count.pid);
  assert.equal((await count.wait()).stdout, "0\n");
});

newest("a stream of input to a pty", async () => {
  const terminal = await pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData() {} });
  const input = pty.streamInput(terminal.pid);
  await input.send("exit 5\n");
  await input.close();
  await assert.rejects(terminal.wait(), { exitCode: 5 });
});

newest("a sandbox is killed under a command", async (t) => {
  const sandbox = await create(t);
  const handle = await sandbox.commands.run("sleep 600", background);
  await sandbox.kill();
  await assert.rejects(handle.wait(), e2b.SandboxNotRunningError);
});
