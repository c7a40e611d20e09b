import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { test, type TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import Default, * as torpor from "torpor";
import { createClient, E2B, Sandbox, Secret, Template, Thread, Volume } from "torpor";

const uncalled = new Set<string>();
for (const [owner, target] of Object.entries({ Sandbox, sandbox: Sandbox.prototype, thread: Thread.prototype, Volume, volume: Volume.prototype })) {
  for (const name of Object.getOwnPropertyNames(target)) {
    const method = Reflect.get(target, name);
    if (name === "constructor" || typeof method !== "function") continue;
    uncalled.add(`${owner}.${name}`);
    Reflect.set(target, name, function (this: unknown, ...args: unknown[]) {
      uncalled.delete(`${owner}.${name}`);
      return method.apply(this, args);
    });
  }
}

const box = await Sandbox.getOrCreate("shared", {
  template: "slim",
  labels: { a: "1", b: "2" },
  env: { GREETING: "hello" },
  resources: { cpus: 1 },
  policy: { autoPause: "never" },
});
const run = async (line: string, sandbox = box) => (await sandbox.commands.run(line)).stdout.trim();
const serverLives = () => run("kill -0 $(cat /tmp/pid)");
await run("nohup python3 -m http.server 8000 >/dev/null 2>&1 & echo $! >/tmp/pid");

function setEnv(t: TestContext, name: string, value: string) {
  const before = process.env[name];
  t.after(() => (process.env[name] = before));
  process.env[name] = value;
}

test("a name finds the same sandbox, and wakes nothing", async () => {
  assert.equal(Default, Sandbox);
  assert.equal((await box.hibernate()).state, "hibernated");
  const again = await Sandbox.getOrCreate("shared", { env: { GREETING: "other" } });
  assert.deepEqual([again.sandboxId, (await Sandbox.get("shared")).sandboxId], [box.sandboxId, box.sandboxId]);
  const record = await again.inspect();
  assert.deepEqual([record.state, record.resources.cpus, record.timeoutAt], ["hibernated", 1, undefined]);
  assert.equal(await run("echo $GREETING", again), "hello");
  await serverLives();
  await assert.rejects(Sandbox.get("absent"), torpor.NotFoundError);
});

test("settings", async () => {
  const { policy } = await box.setClocks({ hibernateAfter: "2h" });
  assert.deepEqual([policy.autoPause, policy.hibernateAfter], ["never", "2h"]);
  assert.deepEqual((await box.update({ labels: { a: null, c: "3" } })).labels, { b: "2", c: "3" });
  assert.ok(Date.parse((await box.keepAwake("1h")).keepAwakeUntil!) > Date.now() + 50 * 60_000);
  await assert.rejects(box.setClocks({ autoPause: "soon" }), { name: "InvalidArgumentError", statusCode: 400, message: /soon/ });
});

test("a resize keeps processes and runs hooks", async () => {
  await box.setHooks({ onPause: "echo pause >>log", onResume: "echo resume >>log" });
  assert.equal((await box.resize({ cpus: 2, memoryBytes: 2 ** 30 })).resources.memoryBytes, 2 ** 30);
  assert.equal(await run("nproc; cat log"), "2\npause\nresume");
  await serverLives();
  assert.equal((await box.setHooks({ onPause: "", onResume: "" })).hooks.onPause, undefined);
});

test("diff and rollback", async () => {
  const files = ({ changes }: torpor.Models["Diff"]) => changes.filter((c) => c.type === "file").map((c) => `${c.change} ${c.path}`);
  await box.files.write("work/old", "kept");
  const saved = await box.createSnapshot();
  await run("rm work/old; touch work/new; kill $(cat /tmp/pid)");
  assert.deepEqual(files(await box.diff(saved, { path: "/home/user/work" })), ["added /home/user/work/new", "removed /home/user/work/old"]);
  const replaced = await box.rollback(saved);
  assert.equal(await box.files.read("work/old"), "kept");
  await serverLives();
  assert.ok(files(await box.diff(replaced.id)).includes("removed /home/user/work/new"));
  assert.ok(files(await box.diff()).includes("added /home/user/work/old"));
});

test("a port's URL", async () => {
  await run("echo served >page; until curl -sf localhost:8000 >/dev/null; do sleep 0.1; done");
  const { host } = new URL((await box.getPort(8000)).url);
  const [response] = await once(get(`${process.env.TORPOR_URL}/page`, { headers: { host } }), "response");
  assert.equal(await text(response), "served\n");
});

test("threads", async () => {
  const build = box.thread("build");
  await build.run("cd /tmp; export MODE=release");
  assert.deepEqual(await build.run("echo $PWD $MODE é; printf '\\377' >&2"), { exitCode: 0, stdout: "/tmp release é\n", stderr: "\ufffd" });
  assert.equal((await box.thread("admin").run("echo $USER $MODE", { user: "root" })).stdout, "root\n");
  await assert.rejects(build.run("echo no >&2; (exit 3)"), { name: "CommandExitError", exitCode: 3, stderr: "no\n" });
  assert.deepEqual((await build.getLog({ limit: 2 })).map((entry) => entry.exitCode), [0, 3]);
  await assert.rejects(build.run("sleep 600", { timeLimit: "100ms" }), torpor.TimeoutError);
  await build.delete();
  await assert.rejects(box.thread("..").delete(), torpor.InvalidArgumentError);
  assert.deepEqual((await box.listThreads()).map((thread) => thread.name), ["admin"]);
});

test("events and reboot", async () => {
  const events = await box.listEvents();
  assert.equal(events[0].type, "create");
  assert.deepEqual(await box.listEvents({ after: events[0].seq, limit: 1 }), [events[1]]);
  const stream = box.followEvents({ after: events.at(-2)!.seq });
  assert.deepEqual((await stream.next()).value, events.at(-1));
  assert.equal((await box.hibernate({ filesOnly: true })).hasMemory, false);
  let last;
  for await (last of stream) if (last.type === "hibernate") break;
  assert.equal(last?.to, "hibernated");
  await run("touch /dev/shm/memory");
  assert.equal((await box.reboot()).state, "running");
  assert.equal(await run("ls /dev/shm"), "");
});

test("connections and usage", { timeout: 120_000 }, async (t) => {
  await run("curl -s one.test");
  let connection;
  while (!(connection = (await box.listConnections()).find((c) => c.port === 80))) await setTimeout(50, 0, { signal: t.signal });
  assert.deepEqual([connection.name, connection.allowed], ["one.test", true]);
  const report = await box.getUsage({ since: new Date(Date.now() - 3_600_000) });
  assert.deepEqual(report.rows.map((row) => row.key), [box.sandboxId]);
  assert.ok(report.total.cpuSeconds > 0);
  assert.deepEqual((await box.getUsage({ until: new Date("2020-01-01") })).rows, []);
});

test("any route", async () => {
  const { data } = await box.client.GET("/sandboxes", { params: { query: { state: ["running", "paused"], label: ["b=2", "c=3"] } } });
  assert.deepEqual(data?.sandboxes.map((sandbox) => sandbox.id), [box.sandboxId]);
  await assert.rejects(createClient({ apiKey: "wrong" }).GET("/server"), torpor.AuthenticationError);
  assert.ok(await box.kill());
});

test("E2B's calls reach Torpor", async () => {
  const made = await Sandbox.create("slim", { metadata: { by: "e2b" } });
  const [fork] = await made.fork();
  assert.ok(fork instanceof Sandbox);
  assert.equal((await fork.inspect()).parent, made.sandboxId);
  assert.deepEqual((await (await Sandbox.connect(made.sandboxId)).inspect()).labels, { by: "e2b" });
  assert.equal((await Sandbox.list({ query: { metadata: { by: "e2b" } } }).nextItems()).length, 2);
  assert.deepEqual([await Sandbox.kill(fork.sandboxId), await made.kill()], [true, true]);
  await Secret.create("token", "value");
  assert.ok(await Secret.destroy("token"));
  const { build } = Template;
  await build(Template().fromTemplate("slim"), "built");
  assert.ok(await Template.exists("built"));
});

test("a volume remembers its server", async (t) => {
  const server = { apiUrl: process.env.TORPOR_URL, apiKey: process.env.TORPOR_API_KEY };
  setEnv(t, "TORPOR_URL", "");
  setEnv(t, "TORPOR_API_KEY", "");
  const volume = await Volume.create("notes", server);
  await volume.makeDir("/dir");
  await volume.writeFile("/dir/note", "written");
  await volume.updateMetadata("/dir/note", { mode: 0o600 });
  assert.equal((await volume.getInfo("/dir/note")).mode, 0o600);
  assert.deepEqual((await volume.list("/dir")).map((entry) => entry.name), ["note"]);
  assert.equal(await (await Volume.connect(volume.volumeId, server)).readFile("/dir/note"), "written");
  await volume.remove("/dir/note");
  const bound = new E2B(server);
  assert.equal(await new bound.Volume(volume.volumeId, volume.name, volume.token).exists("/dir/note"), false);
  assert.ok(await bound.Template.exists("built"));
  assert.ok(await bound.Volume.destroy(volume.volumeId));
  // A file call that a later release of E2B's adds would go to its cloud.
  const inherited = Object.getOwnPropertyNames(Object.getPrototypeOf(Volume.prototype));
  assert.deepEqual(inherited.filter((name) => !Object.hasOwn(Volume.prototype, name)), []);
});

for (const [variable, value, message] of [
  ["TORPOR_URL", "", /TORPOR_URL is not set/],
  ["TORPOR_URL", "localhost:7700", /must look like/],
  ["TORPOR_API_KEY", "", /TORPOR_API_KEY is not set/],
] as const) {
  test(`nothing falls back on E2B with ${variable}=${value}`, async (t) => {
    setEnv(t, variable, value);
    for (const call of [
      () => Sandbox.create(),
      () => Sandbox.connect("id"),
      () => Sandbox.getOrCreate("name"),
      () => Sandbox.list(),
      () => Sandbox.kill("id"),
      () => Template.exists("slim"),
      () => Secret.list(),
      () => Volume.list(),
      () => new E2B().Sandbox.create(),
      () => new Sandbox({ sandboxId: "id", envdVersion: "0.6.13" }),
      () => new torpor.SecretPaginator(),
      () => new torpor.ConnectionConfig(),
      () => createClient(),
    ]) {
      await assert.rejects(async () => call(), message);
    }
  });
}

test("only a refusal by the rate quota is repeated", async () => {
  const apiKey = process.env.RATE_LIMITED_KEY;
  await assert.rejects(async () => {
    for (let i = 0; i < 1000; i++) await createClient({ apiKey, retries: 0 }).GET("/server");
  }, torpor.RateLimitError);
  assert.match((await createClient({ apiKey }).GET("/server")).data!.team, /slow$/);

  let requests = 0;
  const gateway = createServer((_, response) => response.writeHead(504, { connection: "close" }).end(`request ${++requests}`));
  await once(gateway.listen(0, "127.0.0.1").unref(), "listening");
  const client = createClient({ apiUrl: `http://127.0.0.1:${(gateway.address() as AddressInfo).port}` });
  await assert.rejects(client.POST("/sandboxes", { body: {} }), { message: "504: request 1" });
});

test("every public method was called", () => assert.deepEqual([...uncalled], []));
