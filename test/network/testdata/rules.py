"""Sets and changes outbound rules through E2B's Python client. The hosts are those of test/mocknet."""

from e2b import ALL_TRAFFIC, Sandbox

HOSTS = ["www.one.test", "203.0.113.20", "198.51.100.30"]


def reachable(sandbox):
    line = f"for host in {' '.join(HOSTS)}; do curl -sf -m 60 -o /dev/null http://$host && echo $host; done; true"
    return sandbox.commands.run(line, timeout=0).stdout.split()


offline = Sandbox.create(allow_internet_access=False)
assert reachable(offline) == []
offline.kill()

sandbox = Sandbox.create(network={"deny_out": [ALL_TRAFFIC], "allow_out": ["*.one.test", "198.51.100.0/24"]})
assert reachable(sandbox) == ["www.one.test", "198.51.100.30"]
sandbox.update_network({"deny_out": ["198.51.100.30"]})
assert reachable(sandbox) == ["www.one.test", "203.0.113.20"]
sandbox.pause()
sandbox.connect()
assert reachable(sandbox) == ["www.one.test", "203.0.113.20"]
sandbox.update_network({})
assert reachable(sandbox) == HOSTS
sandbox.kill()
