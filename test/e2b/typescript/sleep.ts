// Where Torpor does better than E2B, and the faults that other services have when they sleep.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { Sandbox, SandboxNotFoundError } from "e2b";
import { api, eventually, getPort, reaches, torpor } from "./torpor.ts";

const background = { background: true, stdin: true, timeoutMs: 0 } as const;
// The running total exists only in the shell's memory.
const ADDER = "while read n; do echo $((total += n)); done";

const stateOf = async (sandbox: Sandbox) => (await sandbox.getInfo()).state;
const sleepSoon = (sandbox: Sandbox) => torpor("update", sandbox.sandboxId, "--auto-pause", "1s", "--hibernate-after", "2s");

async function startAdder(sandbox: Sandbox, first: number): Promise<number> {
  const adder = await sandbox.commands.run(ADDER, background);
  await adder.sendStdin(`${first}\n`);
  await eventually(() => adder.stdout === `${first}\n`);
  await adder.disconnect();
  return adder.pid;
}

async function add(sandbox: Sandbox, pid: number, n: number): Promise<number> {
  const adder = await sandbox.commands.connect(pid, { timeoutMs: 0 });
  await adder.sendStdin(`${n}\n`);
  await adder.closeStdin();
  return Number((await adder.wait()).stdout.trim().split("\n").at(-1));
}

describe("sleep", { concurrency: true }, () => {
  test("a sandbox made with no options outlasts its timeout", async () => {
    const sandbox = await Sandbox.create();
    await sandbox.files.write("note", "kept");
    const pid = await startAdder(sandbox, 40);
    // The default clocks take minutes, so they are wound forward.
    await sandbox.setTimeout(1000);
    await sleepSoon(sandbox);
    await eventually(async () => (await stateOf(sandbox)) === "paused");
    await reaches(sandbox.sandboxId, "hibernated");
    assert.equal((await sandbox.commands.run("cat note")).stdout, "kept");
    assert.equal(await add(sandbox, pid, 2), 42);
    await sandbox.kill();
  });

  test("the default timeout waits for a command to end", async () => {
    const sandbox = await Sandbox.create();
    const command = await sandbox.commands.run("sleep 4; echo done", background);
    await sandbox.setTimeout(1000);
    assert.equal((await command.wait()).stdout, "done\n");
    await eventually(async () => (await stateOf(sandbox)) === "paused");
    await sandbox.kill();
  });

  test("a sandbox that its timeout killed can be recovered with its memory", async () => {
    const metadata = { test: "recover" };
    const sandbox = await Sandbox.create({ metadata, lifecycle: { onTimeout: "kill" } });
    const pid = await startAdder(sandbox, 40);
    await sandbox.setTimeout(1000);
    await reaches(sandbox.sandboxId, "expired");
    assert.equal(await sandbox.isRunning(), false);
    assert.deepEqual(await Sandbox.list({ query: { metadata } }).nextItems(), []);
    await assert.rejects(sandbox.getInfo(), SandboxNotFoundError);
    await assert.rejects(sandbox.connect(), SandboxNotFoundError);

    await torpor("recover", sandbox.sandboxId);
    assert.equal(await add(await Sandbox.connect(sandbox.sandboxId), pid, 2), 42);
    await sandbox.kill();
  });

  test("a timeout of 30 days is accepted", async () => {
    const day = 86_400_000;
    const sandbox = await Sandbox.create({ timeoutMs: 30 * day });
    const { startedAt, endAt } = await sandbox.getInfo();
    assert.equal(Math.round((endAt.getTime() - startedAt.getTime()) / day), 30);
    await sandbox.kill();
  });

  test("settings last through one timeout after another", async () => {
    const metadata = { test: "settings" };
    const sandbox = await Sandbox.create({ metadata, timeoutMs: 1000, lifecycle: { onTimeout: "pause", autoResume: false } });
    for (let round = 0; round < 2; round++) {
      await eventually(async () => (await stateOf(sandbox)) === "paused");
      const [found] = await Sandbox.list({ query: { metadata, state: ["paused"] } }).nextItems();
      assert.equal(found.sandboxId, sandbox.sandboxId);
      const paused = await sandbox.getInfo();
      assert.deepEqual(paused.lifecycle, { onTimeout: "pause", autoResume: false });
      await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 1000 });
      assert.ok((await sandbox.getInfo()).startedAt > paused.startedAt);
    }
    await sandbox.kill();
  });

  test("streams go on across pause, hibernation and a fork", async () => {
    const sandbox = await Sandbox.create();
    await sandbox.files.makeDir("watched");
    let screen = "";
    const made: string[] = [];
    const command = await sandbox.commands.run("until [ -e stop ]; do echo $((++i)); sleep 0.02; done; read; echo end $i", background);
    const terminal = await sandbox.pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData: (data) => void (screen += Buffer.from(data)) });
    const watch = await sandbox.files.watchDir("watched", ({ type, name }) => void (type === "create" && made.push(name)), { timeoutMs: 0 });

    const steps = [
      async () => (await sandbox.pause()) && sandbox.connect(),
      () => torpor("hibernate", sandbox.sandboxId),
      async () => (await sandbox.pause()) && torpor("hibernate", sandbox.sandboxId),
      async () => ((await sandbox.fork())[0] as Sandbox).kill(),
    ];
    for (const [index, step] of steps.entries()) {
      assert.notEqual(await step(), false);
      await sandbox.pty.sendInput(terminal.pid, Buffer.from(`mkdir watched/${index}; echo step-$((n++))\n`));
      await eventually(() => screen.includes(`step-${index}`) && made.includes(`${index}`));
    }

    await sandbox.files.write("stop", "");
    await command.sendStdin("\n");
    const lines = (await command.wait()).stdout.trim().split("\n");
    const count = lines.length - 1;
    assert.deepEqual(lines, [...Array.from({ length: count }, (_, i) => `${i + 1}`), `end ${count}`]);
    assert.deepEqual(screen.match(/step-\d/g), ["step-0", "step-1", "step-2", "step-3"]);
    assert.deepEqual(made, ["0", "1", "2", "3"]);
    await watch.stop();
    await terminal.disconnect();
    await sandbox.kill();
  });

  test("output printed while nobody listened is there on reconnect", async () => {
    const sandbox = await Sandbox.create();
    const first = await sandbox.commands.run("echo early; read; seq 1000; touch ended; exit 7", background);
    await eventually(() => first.stdout === "early\n");
    await first.disconnect();
    await torpor("hibernate", sandbox.sandboxId);
    await sandbox.commands.sendStdin(first.pid, "\n");
    await eventually(() => sandbox.files.exists("ended"));
    await torpor("hibernate", sandbox.sandboxId);
    const stdout = Array.from({ length: 1000 }, (_, i) => `${i + 1}\n`).join("");
    await assert.rejects((await sandbox.commands.connect(first.pid)).wait(), { exitCode: 7, stdout });
    await sandbox.kill();
  });

  test("forks share no randomness, id or token", async () => {
    const source = await Sandbox.create();
    const forks = (await source.fork({ count: 8 })) as Sandbox[];
    const values = await Promise.all(
      [source, ...forks].map(async (sandbox) => {
        const [id, random] = (await sandbox.commands.run("echo $E2B_SANDBOX_ID; od -An -N16 -tx8 /dev/urandom")).stdout.split("\n");
        assert.equal(id, sandbox.sandboxId);
        const signedWithAccessToken = await sandbox.downloadUrl("same");
        await sandbox.kill();
        return [id, random, signedWithAccessToken, sandbox.trafficAccessToken];
      }),
    );
    assert.equal(new Set(values.flat()).size, 9 * 4);
  });

  test("a dev server in the background lets its sandbox sleep, however it is polled", async () => {
    const sandbox = await Sandbox.create();
    await sandbox.files.write("index.html", "served");
    const server = await sandbox.commands.run("python3 -m http.server 8000", background);
    await eventually(async () => (await getPort(sandbox.getHost(8000)))[0] === 200);
    await sleepSoon(sandbox);
    await eventually(async () => {
      await Promise.all([sandbox.getMetrics(), Sandbox.list().nextItems()]);
      assert.deepEqual([await sandbox.isRunning(), await stateOf(sandbox)], [true, "running"]);
      return (await api("GET", `/sandboxes/${sandbox.sandboxId}`)).state === "hibernated";
    });
    assert.deepEqual(await getPort(sandbox.getHost(8000)), [200, "served"]);
    assert.equal((await sandbox.commands.list())[0].pid, server.pid);
    await server.disconnect();
    await sandbox.kill();
  });

  test("a silent command that a client waits for keeps its sandbox awake", async () => {
    const sandbox = await Sandbox.create();
    let printed = "";
    const waiting = sandbox.commands.run("echo begin; sleep 8; date +%s%3N", { timeoutMs: 0, onStdout: (data) => void (printed += data) });
    await eventually(() => printed);
    await sleepSoon(sandbox);
    // The command tells when it ended, since this process may hear of that seconds later.
    const { stdout } = await waiting;
    assert.match(stdout, /^begin\n\d+\n$/);
    const ended = Number(stdout.split("\n")[1]);
    await reaches(sandbox.sandboxId, "hibernated");
    const events: { type: string; time: string }[] = JSON.parse(await torpor("events", sandbox.sandboxId, "--json"));
    const pause = events.find((event) => event.type === "pause")!;
    assert.ok(Date.parse(pause.time) > ended - 1000, `paused at ${pause.time}, while the command ran`);
    await sandbox.kill();
  });
});
