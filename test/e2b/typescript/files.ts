import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import * as e2b from "e2b";
import { newFolder, newest, shared } from "./fixtures.ts";
import { eventually } from "./torpor.ts";

const { files } = shared;
const binary = new Uint8Array(randomBytes(300_000));

test("write and read", async () => {
  const folder = newFolder();
  const written = await files.write(`${folder}/a b/é.txt`, "text ✓");
  assert.deepEqual([written.name, written.path], ["é.txt", `${folder}/a b/é.txt`]);
  assert.equal(await files.read(written.path), "text ✓");
  const many = [
    { path: `${folder}/binary`, data: binary.buffer },
    { path: `${folder}/deep/empty`, data: "" },
  ];
  const infos = await ("writeFiles" in files ? files.writeFiles(many) : shared.files.write(many));
  assert.deepEqual([infos[0].path, infos[1].path], [many[0].path, many[1].path]);
  const stream = await files.read(many[0].path, { format: "stream" });
  assert.deepEqual(new Uint8Array(await new Response(stream).arrayBuffer()), binary);
  assert.equal(await files.read(many[1].path), "");
  await assert.rejects(files.read(`${folder}/missing`), e2b.NotFoundError);
  await assert.rejects(files.read(folder), e2b.InvalidArgumentError);
});

test("folders", async () => {
  const folder = newFolder();
  assert.deepEqual([await files.makeDir(`${folder}/a`), await files.makeDir(`${folder}/a`)], [true, false]);
  await files.write(`${folder}/file`, "12345", { user: "root" });
  const { type, size, mode, permissions, owner } = await files.getInfo(`${folder}/file`);
  assert.deepEqual([type, size, mode, permissions, owner], ["file", 5, 0o644, "-rw-r--r--", "root"]);
  assert.equal((await files.rename(`${folder}/file`, `${folder}/c/moved`)).path, `${folder}/c/moved`);
  const listed = (await files.list(folder, { depth: 2 })).map((entry) => `${entry.type} ${entry.name}`);
  assert.deepEqual(listed, ["dir a", "dir c", "file moved"]);
  await files.remove(`${folder}/c`);
  assert.deepEqual([await files.exists(`${folder}/a`), await files.exists(`${folder}/c`)], [true, false]);
  await assert.rejects(files.list(`${folder}/c`), e2b.NotFoundError);
});

test("watch", async () => {
  const folder = newFolder();
  await assert.rejects(files.watchDir(folder, () => {}), e2b.NotFoundError);
  await files.makeDir(`${folder}/sub`);
  const seen: string[] = [];
  const options = { recursive: true, timeoutMs: 0 };
  const watch = await files.watchDir(folder, (event) => void seen.push(`${event.type} ${event.name}`), options);
  await files.write(`${folder}/sub/file`, "x");
  await files.remove(`${folder}/sub/file`);
  await eventually(() => seen.includes("write sub/file") && seen.includes("remove sub/file"));
  await watch.stop();
});

test("signed URLs", async () => {
  const path = `${newFolder()}/a b`;
  const body = new FormData();
  body.append("file", new Blob(["sent"]));
  const upload = await fetch(await shared.uploadUrl(path, { useSignatureExpiration: 600 }), { method: "POST", body });
  assert.equal(upload.status, 200);
  assert.equal(await (await fetch(await shared.downloadUrl(path))).text(), "sent");
  const late = await fetch(await shared.downloadUrl(path, { useSignatureExpiration: -10 }));
  assert.deepEqual(await late.json(), { code: 401, message: "signature is already expired" });
});

newest("gzip and metadata", async () => {
  const path = `${newFolder()}/packed`;
  await files.write(path, new Blob([binary]).stream(), { gzip: true, metadata: { kind: "test" } });
  assert.deepEqual(await files.read(path, { format: "bytes", gzip: true }), binary);
  assert.deepEqual((await files.getInfo(path)).metadata, { kind: "test" });
  await assert.rejects(files.getInfo(path + ".missing"), e2b.FileNotFoundError);
});

newest("git", async () => {
  const { git } = shared;
  const [remote, work, copy] = [newFolder(), newFolder(), newFolder()];
  const main = { remote: "origin", branch: "main" };
  await git.configureUser("Test", "test@example.com");
  await git.setConfig("init.defaultBranch", "main");
  assert.equal(await git.getConfig("init.defaultBranch"), "main");
  await git.init(remote, { bare: true });
  await git.init(work);
  await git.remoteAdd(work, "origin", remote);
  assert.equal(await git.remoteGet(work, "origin"), remote);
  await git.clone(remote, { path: copy });

  await files.write(`${work}/file`, "one");
  await git.add(work);
  assert.equal((await git.status(work)).stagedCount, 1);
  await git.commit(work, "First");
  await git.push(work, main);
  await git.pull(copy, main);
  await files.write(`${copy}/file`, "two");
  await git.restore(copy, { paths: ["file"] });
  assert.equal(await files.read(`${copy}/file`), "one");

  await git.createBranch(work, "side");
  assert.equal((await git.branches(work)).currentBranch, "side");
  assert.match((await git.reset(work, { mode: "hard", target: "main" })).stdout, /First/);
  await git.checkoutBranch(work, "main");
  await git.deleteBranch(work, "side");
  await assert.rejects(git.checkoutBranch(work, "side"), e2b.CommandExitError);

  await git.dangerouslyAuthenticate({ username: "name", password: "word", host: "git.example.com" });
  assert.equal(await files.read(".git-credentials"), "https://name:word@git.example.com\n");
});
