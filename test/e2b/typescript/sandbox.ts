import assert from "node:assert/strict";
import { test } from "node:test";
import * as e2b from "e2b";
import { NEWEST } from "./driver.ts";
import { Sandbox, create, newFolder, newest, shared, unique } from "./fixtures.ts";
import { eventually, getPort } from "./torpor.ts";

const ids = async (pages: e2b.SandboxPaginator) => (await pages.nextItems()).map((info) => info.sandboxId);

async function assertEndsIn(id: string, seconds: number) {
  const left = ((await Sandbox.getInfo(id)).endAt.getTime() - Date.now()) / 1000;
  assert.ok(left <= seconds && left > seconds - 200, `${left} s are left, want ${seconds}`);
}

test("create and kill", async (t) => {
  const metadata = { run: unique() };
  const sandbox = await create(t, { metadata });
  const info = await sandbox.getInfo();
  assert.deepEqual(
    [info.sandboxId, info.name, info.state, info.metadata, info.cpuCount, info.memoryMB],
    [sandbox.sandboxId, "base", "running", metadata, 2, 2048],
  );
  assert.equal((await Sandbox.getFullInfo(sandbox.sandboxId)).sandboxDomain, process.env.E2B_DOMAIN);
  await assertEndsIn(sandbox.sandboxId, 300);
  assert.equal(await sandbox.isRunning(), true);

  await sandbox.kill();
  assert.equal(await Sandbox.kill(sandbox.sandboxId), false);
  assert.equal(await sandbox.isRunning(), false);
  await assert.rejects(sandbox.getInfo(), e2b.NotFoundError);
  await assert.rejects(sandbox.connect(), e2b.NotFoundError);
  await assert.rejects(sandbox.setTimeout(5000), e2b.NotFoundError);
  await assert.rejects(sandbox.files.exists("a"), e2b.TimeoutError);
});

test("bad requests", async () => {
  await assert.rejects(Sandbox.create("no-such-template"), /404.*no-such-template/);
  await assert.rejects(Sandbox.create({ apiKey: "e2b_" + "0".repeat(40) }), e2b.AuthenticationError);
});

test("timeout and connect", async (t) => {
  const sandbox = await create(t);
  await Sandbox.setTimeout(sandbox.sandboxId, 5_000_000);
  await assertEndsIn(sandbox.sandboxId, 5000);
  await sandbox.setTimeout(1_000_000);
  await sandbox.connect({ timeoutMs: 10_000 });
  await assertEndsIn(sandbox.sandboxId, 1000);
  const other = await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 2_000_000 });
  await assertEndsIn(sandbox.sandboxId, 2000);
  assert.equal((await other.commands.run("echo $E2B_SANDBOX_ID")).stdout, sandbox.sandboxId + "\n");
});

test("pause and list", async (t) => {
  const metadata = { run: unique(), "a b&c=d": "50% é+/?" };
  const [first, second] = [await create(t, { metadata }), await create(t, { metadata })];
  assert.equal(await first.betaPause(), true);
  assert.equal(await Sandbox.betaPause(first.sandboxId), false);
  assert.equal(await first.isRunning(), false);
  const pages = Sandbox.list({ query: { metadata }, limit: 1 });
  assert.deepEqual([await ids(pages), pages.hasNext], [[second.sandboxId], true]);
  assert.deepEqual([await ids(pages), pages.hasNext], [[first.sandboxId], false]);
  assert.deepEqual(await ids(Sandbox.list({ query: { metadata, state: ["paused"] } })), [first.sandboxId]);
  await first.connect();
  const running = Sandbox.list({ query: { metadata, state: ["running"] } });
  assert.deepEqual(await ids(running), [first.sandboxId, second.sandboxId]);
});

test("metrics", async () => {
  await eventually(async () => (await Sandbox.getMetrics(shared.sandboxId)).some((metric) => metric.memUsed > 0));
  const [metric] = await shared.getMetrics();
  assert.deepEqual([metric.cpuCount, metric.memTotal, metric.diskTotal], [2, 2 * 2 ** 30, 10 * 2 ** 30]);
  assert.ok(metric.timestamp <= new Date());
});

test("a host name reaches a port", async () => {
  const cwd = newFolder();
  await shared.files.write(`${cwd}/index.html`, "served");
  const server = await shared.commands.run("python3 -m http.server 8000", { background: true, cwd, timeoutMs: 0 });
  const host = shared.getHost(8000);
  await eventually(async () => (await getPort(host))[1] === "served");
  await server.kill();
});

test("mcp is refused", async () => {
  await assert.rejects(Sandbox.create({ mcp: { duckduckgo: {} } }), /400.*mcp/);
  assert.equal(shared.getMcpUrl(), `https://${shared.getHost(50005)}/mcp`);
  await assert.rejects(shared.getMcpToken(), e2b.NotFoundError);
});

test("a timeout pauses when asked to", async (t) => {
  const sandbox: e2b.Sandbox = NEWEST
    ? await Sandbox.create({ timeoutMs: 1000, lifecycle: { onTimeout: "pause" } })
    : await Reflect.get(Sandbox, "betaCreate")({ timeoutMs: 1000, autoPause: true });
  t.after(() => sandbox.kill());
  await eventually(async () => (await Sandbox.getInfo(sandbox.sandboxId)).state === "paused");
  assert.equal((await sandbox.commands.run("echo back")).stdout, "back\n");
});

newest("a pause of the files alone", async (t) => {
  const sandbox = await create(t, { lifecycle: { onTimeout: "pause", autoResume: false } });
  await sandbox.files.write("note", "kept");
  await (await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 })).disconnect();
  assert.equal(await sandbox.pause({ mode: "filesystem" }), true);
  assert.equal(await Sandbox.pause(sandbox.sandboxId), false);
  await assert.rejects(sandbox.files.read("note"), e2b.TimeoutError);
  await sandbox.connect();
  assert.deepEqual([await sandbox.files.read("note"), await sandbox.commands.list()], ["kept", []]);
});

newest("network settings", async (t) => {
  const sandbox = await create(t, { network: { allowPublicTraffic: false, denyOut: [e2b.ALL_TRAFFIC] } });
  const host = sandbox.getHost(8000);
  assert.equal((await getPort(host))[0], 403);
  assert.equal((await getPort(host, { "E2B-Traffic-Access-Token": sandbox.trafficAccessToken! }))[0], 502);
  await sandbox.updateNetwork({ allowOut: ["example.com"], denyOut: [e2b.ALL_TRAFFIC] });
  assert.deepEqual((await sandbox.getInfo()).network?.allowOut, ["example.com"]);
  const rules = { "example.com": [{ transform: { headers: { a: "b" } } }] };
  await sandbox.updateNetwork({ rules });
  assert.deepEqual((await sandbox.getInfo()).network?.rules, rules);
  await Sandbox.updateNetwork(sandbox.sandboxId, {});
  assert.equal((await sandbox.getInfo()).network?.denyOut, undefined);
});

newest("snapshots and forks", async (t) => {
  const [source, name] = [await create(t), unique()];
  await source.files.write("note", "before");
  const plain = await source.createSnapshot();
  const named = await Sandbox.createSnapshot(source.sandboxId, { name });
  assert.deepEqual(await source.listSnapshots().nextItems(), [named, plain]);
  assert.deepEqual(await Sandbox.listSnapshots({ name }).nextItems(), [named]);
  const copies = [...(await source.fork()), ...(await Sandbox.fork(source.sandboxId))];
  await source.files.write("note", "after");
  copies.push(await create(t, {}, named.snapshotId));
  assert.equal(copies.length, 3);
  for (const copy of copies) {
    assert.ok(!(copy instanceof Error));
    assert.equal(await copy.files.read("note"), "before");
    await Sandbox.kill(copy.sandboxId);
  }
  assert.equal(await Sandbox.deleteSnapshot(plain.snapshotId), true);
  assert.equal(await Sandbox.deleteSnapshot(named.snapshotId), true);
  assert.equal(await Sandbox.deleteSnapshot(named.snapshotId), false);
});
