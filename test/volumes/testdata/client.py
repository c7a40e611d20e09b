"""Drives volumes through E2B's Python client."""

import asyncio
import io
import os

import pytest
from e2b import AsyncVolume, AuthenticationException, Sandbox, Volume
from e2b.exceptions import (
    VolumeException,
    VolumeNotFoundException,
    VolumePathNotFoundException,
)

volume = Volume.create("python")
assert Volume.get_info(volume.volume_id).name == "python"
assert volume.volume_id in [listed.volume_id for listed in Volume.list()]
assert volume.list("/") == []

entry = volume.write_file("/docs/héllo.txt", "first")
assert (entry.name, entry.path, entry.type) == ("héllo.txt", "/docs/héllo.txt", "file")
assert (entry.size, entry.mode, entry.uid) == (5, 0o644, 1000)
volume.write_file("/docs/héllo.txt", "second")
with pytest.raises(VolumeException, match="exists already"):
    volume.write_file("/docs/héllo.txt", "third", force=False)
assert Volume.connect(volume.volume_id).read_file("docs/héllo.txt") == "second"

blob = os.urandom(3_000_000)
assert volume.write_file("/blob", io.BytesIO(blob), uid=7, gid=8, mode=0o600).gid == 8
assert volume.read_file("/blob", format="bytes") == blob
assert b"".join(volume.read_file("/blob", format="stream")) == blob
changed = volume.update_metadata("/blob", uid=0, mode=0o640)
assert (changed.uid, changed.gid, changed.mode) == (0, 8, 0o640)

with pytest.raises(VolumePathNotFoundException):
    volume.make_dir("/a/b/c")
assert volume.make_dir("/a/b/c", force=True, mode=0o700).mode == 0o700
assert [entry.path for entry in volume.list("/a", depth=2)] == ["/a/b", "/a/b/c"]
volume.remove("/a")
assert not volume.exists("/a")
for call in (volume.read_file, volume.get_info, volume.list, volume.remove):
    with pytest.raises(VolumePathNotFoundException):
        call("/missing")

sandbox = Sandbox.create(volume_mounts={"/data": volume})
assert sandbox.files.read("/data/docs/héllo.txt") == "second"
sandbox.commands.run("cd /data && echo more >> docs/héllo.txt && ln -s docs inside && ln -s /etc outside")
assert volume.read_file("/inside/héllo.txt") == "secondmore\n"
assert volume.get_info("/outside").target == "/etc"
with pytest.raises(VolumeException, match="leads out"):
    volume.list("/outside")

sandbox.pause()
with pytest.raises(VolumeException, match=sandbox.sandbox_id):
    Volume.destroy(volume.volume_id)
sandbox.kill()


async def use_another():
    other = await AsyncVolume.create("python-async")
    await other.write_file("/note", b"async")
    assert await other.read_file("/note") == "async"
    with pytest.raises(AuthenticationException):
        await other.read_file("/note", token=volume.token)
    assert await AsyncVolume.destroy(other.volume_id)


asyncio.run(use_another())
assert Volume.destroy(volume.volume_id)
assert not Volume.destroy(volume.volume_id)
with pytest.raises(VolumeNotFoundException):
    Volume.connect(volume.volume_id)
