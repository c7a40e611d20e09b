import io

import e2b
import pytest
from driver import NEWEST, eventually, http

BINARY = bytes(range(256)) * 1000


def test_write_and_read(sandbox, unique, folder):
    written = sandbox.files.write(f"{unique}/a b/é.txt", "text ✓")
    assert (written.name, written.path) == ("é.txt", f"{folder}/a b/é.txt")
    assert sandbox.files.read(written.path) == "text ✓"
    files = [{"path": f"{folder}/binary", "data": io.BytesIO(BINARY)}, {"path": f"{folder}/deep/empty", "data": ""}]
    assert [entry.path for entry in sandbox.files.write_files(files)] == [file["path"] for file in files]
    assert sandbox.files.read(f"~/{unique}/binary", format="bytes") == BINARY
    assert sandbox.files.read(f"{folder}/deep/empty") == ""
    with pytest.raises(e2b.NotFoundException):
        sandbox.files.read(f"{folder}/missing")
    with pytest.raises(e2b.InvalidArgumentException):
        sandbox.files.read(folder)


def test_folders(sandbox, folder):
    assert sandbox.files.make_dir(f"{folder}/a/b") is True
    assert sandbox.files.make_dir(f"{folder}/a/b") is False
    sandbox.files.write(f"{folder}/file", "12345", user="root")
    info = sandbox.files.get_info(f"{folder}/file")
    assert (info.type, info.size, info.mode, info.permissions) == (e2b.FileType.FILE, 5, 0o644, "-rw-r--r--")
    assert (info.owner, info.group) == ("root", "root")
    assert sandbox.files.rename(f"{folder}/file", f"{folder}/c/moved").path == f"{folder}/c/moved"
    entries = [(entry.path.removeprefix(folder), entry.type.value) for entry in sandbox.files.list(folder, depth=2)]
    assert entries == [("/a", "dir"), ("/a/b", "dir"), ("/c", "dir"), ("/c/moved", "file")]
    assert sandbox.files.exists(f"{folder}/c") is True
    sandbox.files.remove(folder)
    assert sandbox.files.exists(f"{folder}/c") is False
    for call in (sandbox.files.list, sandbox.files.get_info, lambda path: sandbox.files.rename(path, "elsewhere")):
        with pytest.raises(e2b.NotFoundException):
            call(folder)


def test_watch(client, sandbox, folder):
    events = []
    options = {"on_event": events.append, "timeout": 0} if client.is_async else {}
    with pytest.raises(e2b.NotFoundException):
        sandbox.files.watch_dir(folder, **options)
    sandbox.files.make_dir(f"{folder}/sub")
    watch = sandbox.files.watch_dir(folder, recursive=True, **options)

    def seen(*event):
        if not client.is_async:
            events.extend(watch.get_new_events())
        return event in [(event.name, event.type.value) for event in events]

    sandbox.files.write(f"{folder}/sub/file", "x")
    eventually(lambda: seen("sub/file", "write"))
    sandbox.files.remove(f"{folder}/sub/file")
    eventually(lambda: seen("sub/file", "remove"))
    watch.stop()


def test_signed_urls(sandbox, folder):
    path = f"{folder}/a b"
    form = b'--B\r\nContent-Disposition: form-data; name="file"; filename="x"\r\n\r\nsent\r\n--B--\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=B"}
    assert http(sandbox.upload_url(path, use_signature_expiration=600), form, headers=headers)[0] == 200
    url = sandbox.download_url(path)
    assert http(url) == (200, b"sent")
    assert http(url, headers={"Range": "bytes=1-2"}) == (206, b"en")
    assert http(url, form, headers=headers)[0] == 401
    assert http(url.replace("a%20b", "other"))[0] == 401
    if NEWEST:
        status, body = http(sandbox.download_url(path, use_signature_expiration=-10))
        assert (status, b"signature is already expired" in body) == (401, True)


@pytest.mark.newest
def test_gzip_and_metadata(sandbox, folder):
    path = f"{folder}/packed"
    assert sandbox.files.write(path, BINARY, gzip=True, metadata={"Kind": "test"}).metadata == {"kind": "test"}
    assert sandbox.files.read(path, format="bytes", gzip=True) == BINARY
    assert sandbox.files.get_info(path).metadata == {"kind": "test"}
    sandbox.files.write(path, "plain", use_octet_stream=True)
    assert not sandbox.files.get_info(path).metadata
    with pytest.raises(e2b.FileNotFoundException):
        sandbox.files.get_info(f"{folder}/missing")


@pytest.mark.newest
def test_symlink(sandbox, folder):
    sandbox.commands.run(f"mkdir -p {folder}/real && ln -s real {folder}/link")
    info = sandbox.files.get_info(f"{folder}/link")
    assert (info.type, info.symlink_target_type) == (e2b.FileType.SYMLINK, e2b.FileType.DIR)
    assert info.symlink_target == f"{folder}/real"
