import e2b
import pytest

pytestmark = pytest.mark.newest


def test_git(sandbox, folder):
    git, remote, work, copy = sandbox.git, f"{folder}/remote", f"{folder}/work", f"{folder}/copy"
    git.configure_user("Test", "test@example.com")
    git.init(remote, bare=True, initial_branch="main")
    git.init(work, initial_branch="main")
    git.set_config("test.key", "a value", scope="local", path=work)
    assert git.get_config("test.key", scope="local", path=work) == "a value"
    git.remote_add(work, "origin", remote)
    assert git.remote_get(work, "origin") == remote
    git.clone(remote, copy)

    sandbox.files.write(f"{work}/file", "one")
    git.add(work)
    assert [(file.name, file.staged) for file in git.status(work).file_status] == [("file", True)]
    git.commit(work, "First")
    git.push(work, remote="origin", branch="main")
    git.pull(copy, remote="origin", branch="main")
    sandbox.files.write(f"{copy}/file", "two")
    git.restore(copy, ["file"])
    assert sandbox.files.read(f"{copy}/file") == "one"

    git.create_branch(work, "side")
    assert git.branches(work).current_branch == "side"
    assert "First" in git.reset(work, mode="hard", target="main").stdout
    git.checkout_branch(work, "main")
    assert "Deleted branch side" in git.delete_branch(work, "side").stdout
    with pytest.raises(e2b.CommandExitException):
        git.checkout_branch(work, "side")

    git.dangerously_authenticate("name", "word", host="git.example.com")
    assert sandbox.files.read(".git-credentials") == "https://name:word@git.example.com\n"
