// Drives volumes through E2B's JavaScript client.
import assert from "node:assert/strict";
import { Sandbox, Volume, VolumeError, VolumeNotFoundError, VolumePathNotFoundError } from "e2b";

const volume = await Volume.create("typescript");
assert.equal((await Volume.getInfo(volume.volumeId)).name, "typescript");
assert.ok((await Volume.list()).some((listed) => listed.volumeId === volume.volumeId));

assert.equal((await volume.makeDir("/a/b", { force: true })).type, "directory");
const written = await volume.writeFile("/a/b/note", "text", { mode: 0o600 });
assert.deepEqual([written.size, written.mode], [4, 0o600]);
assert.ok(written.mtime instanceof Date);
await volume.writeFile("/empty", "");
assert.equal(await volume.readFile("/empty"), "");
await volume.writeFile("/stream", new Blob([new Uint8Array(100_000)]).stream());
assert.equal((await volume.readFile("/stream", { format: "bytes" })).length, 100_000);
assert.equal((await volume.updateMetadata("/stream", { uid: 5 })).uid, 5);
assert.deepEqual(
  (await volume.list("/a", { depth: 2 })).map((entry) => entry.path),
  ["/a/b", "/a/b/note"],
);
await assert.rejects(volume.readFile("/missing"), VolumePathNotFoundError);

const sandbox = await Sandbox.create({ volumeMounts: { "/data": "typescript" } });
assert.deepEqual((await sandbox.getInfo()).volumeMounts, [{ name: "typescript", path: "/data" }]);
await sandbox.commands.run("cat /data/a/b/note > /data/copy");
assert.equal(await (await Volume.connect(volume.volumeId)).readFile("/copy"), "text");
await volume.remove("/a");
assert.equal(await volume.exists("/a"), false);
assert.equal(await sandbox.files.exists("/data/a"), false);

await assert.rejects(Volume.destroy(volume.volumeId), VolumeError);
await sandbox.kill();
assert.equal(await Volume.destroy(volume.volumeId), true);
await assert.rejects(Volume.getInfo(volume.volumeId), VolumeNotFoundError);
