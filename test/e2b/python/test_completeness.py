"""Runs after the rest of the conformance suite."""

from driver import KINDS, NEWEST


def test_every_public_method_was_called(client):
    expected = set(KINDS)
    if not NEWEST:
        expected -= {"Git", "CommandInputHandle"}
    if not client.is_async:
        expected -= {"CommandInputHandle"}
    assert {method.partition(".")[0] for method in client.public} == expected
    assert "Sandbox.run_code" in client.public
    assert sorted(client.public - client.called) == []
    assert (client.hibernations > 0) == client.hibernate
