"""A browser check while the machine's addresses change. The file runs itself in a network namespace of its own."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.site import Handle, check

from orchestrator.checks.runner import Checker
from orchestrator.core import concurrency


@pytest.mark.engine  # It needs root, as those do.
def test_a_check_outlives_an_address_that_appears(tmp_path):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = ["unshare", "--net", sys.executable, __file__, str(tmp_path)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert "the check begins again" in done.stdout and done.stdout.startswith("True"), done.stdout + done.stderr


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


def is_connecting():
    return " 02 " in Path("/proc/net/tcp").read_text()


def main(folder):
    """The site's queue is full, so the browser is still connecting when the address appears."""
    for command in ("link set lo up", "link add one type veth peer name two", "link set one up", "link set two up"):
        ip(command)
    with Handle() as site, Checker(site.target(folder)) as checker:
        site.socket.listen(0)
        socket.create_connection(site.server_address).close()
        running = concurrency.spawn(lambda: checker.run(check("browser: [{goto: /login}]\ntimeout: 2m")))
        while not (is_connecting() or running.done()):
            time.sleep(0.05)
        number = 0
        while not (checker._chromium.log.network_changes or running.done()):
            number += 1
            ip(f"address add 192.0.2.{number}/32 dev one")
            time.sleep(0.5)
        site.socket.listen(16)
        concurrency.spawn(site.serve_forever)
        outcome = running.result()
        site.shutdown()
    print(outcome.passed, outcome.summary, outcome.evidence)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
