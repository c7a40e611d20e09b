"""What programs that were written for E2B count on in a build. The team's quota has room for one sandbox."""

import sys
import time

import pytest
from e2b import BuildException, RateLimitException, Sandbox, Template, TemplateException

template = (
    Template(file_context_path=sys.argv[1])
    .from_template("default/lacks-git")
    .copy("folder/*.txt", "folder")
    .run_cmd("cat folder/test.txt > /code/seen; git > /usr/local/bin/seen")
    .run_cmd("mkdir /usr/local/lib/late", user="root")
)
blocker = Sandbox.create()
with pytest.raises(RateLimitException, match="maximum number of concurrent"):
    Sandbox.create()

# The build waits for room within the quota, and a create waits for the build.
build = Template.build_in_background(template, "like-e2b")
assert Template.get_build_status(build).status == "building"
while not any("Waiting for up to" in entry.message for entry in Template.get_build_status(build).log_entries):
    assert Template.get_build_status(build).status == "building"
    time.sleep(0.2)
blocker.kill()
with Sandbox.create("like-e2b") as sandbox:
    line = "touch /usr/local/lib/late/mine; cat /code/seen /usr/local/bin/seen; sudo id -u"
    assert sandbox.commands.run(line).stdout == "copiedprovided\n0\n"
assert "Step 3/3: RUN mkdir /usr/local/lib/late" in [
    entry.message for entry in Template.get_build_status(build).log_entries
]

for tag in (":bad", "like-e2b:"):
    with pytest.raises(TemplateException, match="cannot be a tag"):
        Template.assign_tags("like-e2b", tag)
with pytest.raises(BuildException, match="invalid username: 'nobody-here'"):
    Template.build(Template().from_template("like-e2b").run_cmd("whoami", user="nobody-here"), "unknown-user")
