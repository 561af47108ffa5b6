"""Small subnets for networks, clear of whatever this host routes elsewhere."""

import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from orchestrator.core.identity import digest

_WIDEST_ROUTE = 2
"""Anything wider is a default route, which a VPN splits into two `/1` routes."""


def candidates(name: str, ranges: Sequence[str], hosts: int, avoid: Sequence[IPv4Network]) -> Iterator[IPv4Network]:
    """Every free subnet with room for `hosts`, from a place that `name` decides, so that racers seldom meet."""
    bits = max(4, (hosts + 2).bit_length())
    for text in ranges:
        pool = IPv4Network(text)
        near = [each for each in avoid if each.overlaps(pool)]
        slots, first = pool.num_addresses >> bits, int(digest(name), 16)
        for step in range(0 if any(each.supernet_of(pool) for each in near) else slots):
            subnet = IPv4Network((pool[((first + step) % slots) << bits], 32 - bits))
            if not any(subnet.overlaps(each) for each in near):
                yield subnet


def host_routes() -> list[IPv4Network]:
    if sys.platform == "linux":
        routes = _linux_routes(Path("/proc/net/route").read_text())
    else:
        routes = _bsd_routes(subprocess.run(["netstat", "-rn", "-f", "inet"], capture_output=True, text=True).stdout)
    return [route for route in routes if route.prefixlen >= _WIDEST_ROUTE]


def _linux_routes(table: str) -> Iterator[IPv4Network]:
    for line in table.splitlines()[1:]:
        columns = line.split()
        network, mask = (IPv4Address(int(columns[index], 16).to_bytes(4, sys.byteorder)) for index in (1, 7))
        yield IPv4Network(f"{network}/{mask}", strict=False)


def _bsd_routes(table: str) -> Iterator[IPv4Network]:
    """netstat leaves out trailing zeros, and the length where they imply it: `10.8/16`, `192.168.1`."""
    for address, length in re.findall(r"(?m)^([\d.]+)(?:/(\d+))?\s", table):
        parts = address.split(".")
        yield IPv4Network(f"{'.'.join([*parts, '0', '0', '0'][:4])}/{length or 8 * len(parts)}", strict=False)
