"""The pure parts: IDs, globs, masks, subnets, ports and addresses."""

from ipaddress import IPv4Network
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.core import identity, paths
from orchestrator.core.masking import Masker, StreamMasker
from orchestrator.plan import resource_map, variables
from orchestrator.runtime import subnets
from orchestrator.runtime.labels import ServiceFacts

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)


@seeded
@given(st.text(), st.text(), st.none() | st.text())
def test_a_derived_id_is_always_valid(repository, folder, branch):
    name = identity.derive(repository, Path("/") / folder, branch)
    assert identity.checked(name) == name


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("migrations", "migrations/a/b.sql", "migrations2/a.sql"),
        ("*.lock", "uv.lock", "sub/uv.lock"),
        ("**/*.lock", "sub/uv.lock", "uv.locks"),
        ("app/[id]/page.ts", "app/[id]/page.ts", "app/i/page.ts"),
    ],
)
def test_globs(pattern, inside, outside):
    assert paths.matcher([pattern])(inside)
    assert not paths.matcher([pattern])(outside)


@seeded
@given(st.lists(st.sampled_from(["abab1", "ab", "a", "1", "\n"])), st.lists(st.integers(0, 60)))
def test_a_stream_is_masked_wherever_it_is_cut(parts, cuts):
    text, mask = "".join(parts), Masker(["abab1"])
    stream = StreamMasker(mask)
    pieces = [text.encode()[start:end] for start, end in pairwise([0, *sorted(cuts), len(text) + 60])]
    assert b"".join(map(stream.feed, pieces)) + stream.flush() == mask(text).encode()


def test_a_secret_is_masked_in_urls_json_and_line_by_line():
    mask = Masker(["p@ss/word", 'line "one"\nline two'])
    assert mask('p%40ss%2Fword, line \\"one\\"\\nline two, line two') == "********, ********, ********"


def test_subnets_avoid_routed_ranges_and_fit_their_hosts():
    ranges, vpn = ["10.213.0.0/16", "192.168.224.0/26"], [IPv4Network("10.0.0.0/8"), IPv4Network("192.168.224.16/28")]
    assert sorted(map(str, subnets.candidates("a", ranges, 13, vpn))) == [f"192.168.224.{at}/28" for at in (0, 32, 48)]
    assert list(map(str, subnets.candidates("a", ranges, 14, vpn))) == ["192.168.224.32/27"]


def test_a_vpns_split_default_route_is_not_avoided(monkeypatch):
    table = (
        "Destination Gateway\ndefault 192.168.1.1\n0/1 10.8.0.1\n128.0/1 10.8.0.1\n10.8/16 link#9\n192.168.1 link#4\n"
    )
    monkeypatch.setattr(subnets.sys, "platform", "darwin")
    monkeypatch.setattr(subnets.subprocess, "run", lambda *_, **__: subnets.subprocess.CompletedProcess([], 0, table))
    assert list(map(str, subnets.host_routes())) == ["10.8.0.0/16", "192.168.1.0/24"]


def test_ports_are_kept_unless_taken():
    live, wanted = {"app": ServiceFacts("", ports=[[8000, 20001], [9000, 20002]])}, {"app": [8000, 9000]}
    chosen = resource_map.choose_ports("x", wanted, live, taken={20002})["app"]
    assert chosen[8000] == 20001
    assert chosen[9000] in set(resource_map.PORTS) - {20001, 20002}


@pytest.mark.parametrize(
    ("name", "inside", "on_host"),
    [
        ("URL", "postgres://db:db@db:5432/db", "postgres://db:db@127.0.0.1:1/db"),
        ("URL", "postgres://u:p@postgres/app", "postgres://u:p@127.0.0.1:1/app"),
        ("DSN", "host=db port=5432 dbname=db", "host=127.0.0.1 port=1 dbname=db"),
        ("BROKER", "redis://cache:6379/0", "redis://127.0.0.1:2/0"),
        ("DB_HOST", "postgres", "127.0.0.1"),
        ("DB_USER", "postgres", "postgres"),
        ("REDIS_PORT", "6379", "2"),
        ("OTHER", "https://mydb:5432/cache", "https://mydb:5432/cache"),
    ],
)
def test_addresses_are_rewritten_for_the_host(name, inside, on_host):
    services = {
        "db": ServiceFacts("", ports=[[5432, 1]], hosts=["db", "postgres"]),
        "cache": ServiceFacts("", ports=[[6379, 2]], hosts=["cache"]),
    }
    found = variables.redirect({name: inside}, services, lambda role, _: ("127.0.0.1", services[role].ports[0][1]))
    assert found == {name: on_host} | ({"DB_PORT": "1"} if name == "DB_HOST" else {})
