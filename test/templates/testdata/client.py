"""Builds templates through E2B's Python client."""

import asyncio
import sys

import pytest
from e2b import AsyncTemplate, BuildException, Sandbox, Template

context, image, username, password = sys.argv[1:]

template = (
    Template(file_context_path=context)
    .from_image(image, username=username, password=password)
    .set_envs({"WORD": "built"})
    .set_workdir("/srv")
    .copy("app", "app")
    .copy("app/*.txt", "picked/", mode=0o600)
    .run_cmd("echo $WORD-$(id -un) > app/ran; cat app/ran")
)
logs = []
assert not Template.exists("python")
built = Template.build(template, "python", memory_mb=512, on_build_logs=logs.append)
assert "built-user" in [entry.message for entry in logs]
assert Template.exists("python")
assert Template.get_build_status(built).status == "ready"

assert Template.assign_tags("python", ["v1", "v2"]).build_id == built.build_id
Template.remove_tags("python", "v2")
assert [tag.tag for tag in Template.get_tags(built.template_id)] == ["default", "v1"]

with Sandbox.create("python:v1") as sandbox:  # it has no bash, which the client asks for
    assert sandbox.commands.run("find . -type f | sort; cat app/ran").stdout.split() == [
        "./app/deep/other.txt",
        "./app/main.txt",
        "./app/ran",
        "./picked/main.txt",
        "built-user",
    ]
    assert sandbox.files.get_info("/srv/picked/main.txt").mode == 0o600
    assert sandbox.get_info().memory_mb == 512

failing = AsyncTemplate().from_template("python").run_cmd("echo no-$((1 + 1)); exit 3")
with pytest.raises(BuildException, match=r"Step 1/1: RUN .* code 3\nno-2"):
    asyncio.run(AsyncTemplate.build(failing, "python"))
assert Template.get_tags(built.template_id)[0].build_id == built.build_id
