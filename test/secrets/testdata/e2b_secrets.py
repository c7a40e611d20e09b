"""Secrets, rules, an egress proxy and mcp through E2B's Python client. The hosts are those of main_test.go."""

import json
import sys

import pytest
from e2b import ALL_TRAFFIC, Sandbox, Secret

token, relay_user, relay_password = sys.argv[1:]

plain = Secret.create(" Plain ", token + "-1", {"owner": "ada"})
assert (plain.name, plain.version, plain.metadata) == ("plain", 1, {"owner": "ada"})
hidden = Secret.create("hidden", token + "-hidden", randomized_placeholder=True)
with pytest.raises(Exception, match=r"409|exists"):
    Secret.create("plain", "other")
pages = Secret.list(limit=1)
assert [[secret.name for secret in pages.next_items()] for _ in range(2)] == [["plain"], ["hidden"]]
assert not pages.has_next
assert Secret.get_info(hidden.secret_id, include_placeholder=False).placeholder is None
assert Secret.exists("plain")
assert not Secret.exists("absent")

headers = {
    "Authorization": f"Bearer {Secret.fill(plain)}",
    "X-Hidden": Secret.fill(hidden),
    "X-By-Name": Secret.fill("hidden"),
}
rules = {
    "www.one.test": [{"transform": {"headers": headers}}],
    "*.one.test": [{"transform": {"headers": {"Authorization": "wildcard"}}}],
}
sandbox = Sandbox.create("slim", envs={"HIDDEN": Secret.fill(hidden)}, network={"rules": rules})


def curl(arguments):
    return sandbox.commands.run(f"curl -sS -m 100 {arguments} || echo failed", timeout=0).stdout.strip()


assert curl("-H 'authorization: mine' https://www.one.test/") == "Bearer REAL-1"
assert curl("--http1.1 -H 'Connection: Authorization' https://www.one.test/") == "Bearer REAL-1"
assert curl("https://deep.er.one.test/") == "wildcard"
assert curl('-H "X-Hidden: $HIDDEN" https://www.one.test/?header=X-Hidden') == "REAL-hidden"
assert curl("-H 'X-Hidden: guess' https://www.one.test/?header=X-Hidden") == ""
assert curl("https://www.one.test/?header=X-By-Name") == ""
shown = sandbox.get_info().network["rules"]["www.one.test"][0]["transform"]["headers"]
assert shown == {name: value for name, value in headers.items() if name != "X-Hidden"}
updated = Secret.update("plain", token + "-2")
assert (updated.version, updated.metadata) == (2, {"owner": "ada"})
sandbox.pause()
sandbox.connect()
assert curl("https://www.one.test/") == "Bearer REAL-2"

for refused, cause in (
    ({"rules": {"a.test": [{"transform": {"headers": {"A": "${e2b.secrets.open"}}}]}}, "placeholder"),
    ({"rules": {"*": []}}, "needs a domain"),
    ({"egress_proxy": {"address": "www.private.test:1080"}}, "closed to sandboxes"),
):
    with pytest.raises(Exception, match=f"400.*{cause}"):
        sandbox.update_network(refused)
proxy = {"address": "www.two.test:1080", "username": relay_user}
network = {"rules": rules, "deny_out": [ALL_TRAFFIC], "allow_out": ["www.one.test", "198.51.100.30"]}
sandbox.update_network({**network, "egress_proxy": {**proxy, "password": relay_password}})
assert sandbox.get_info().network["egress_proxy"] == proxy
assert curl("https://www.one.test/") == "Bearer REAL-2"
assert curl("http://198.51.100.30/") == "hello from 198.51.100.30"
assert curl("http://203.0.113.20/") == "failed"
sandbox.update_network({**network, "egress_proxy": {**proxy, "password": "wrong"}})
assert curl("http://198.51.100.30/") == "failed"

sandbox.update_network({"rules": rules})
assert Secret.destroy("plain")
assert not Secret.destroy("plain")
assert curl("https://www.one.test/") == ""
sandbox.kill()

with Sandbox.create(mcp={"fetch": {}}) as sandbox:
    assert json.loads(sandbox.files.read("/tmp/config")) == {"fetch": {}}
