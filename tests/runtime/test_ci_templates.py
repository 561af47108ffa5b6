"""The CI services themselves cannot run here. This keeps their files in step with the CLI, and valid for Compose."""

import json
import os
import re
import shlex
import subprocess

import click
import pytest
import yaml

from orchestrator.cli import orch
from orchestrator.core.bundled import bundled

FOLDER = bundled("compose-templates") / "ci"


@pytest.mark.parametrize("name", ["github-actions.yml", "gitlab-ci.yml", "docker-in-docker.yml"])
def test_the_commands_are_ones_that_orch_takes(name):
    text = (FOLDER / name).read_text()
    assert yaml.safe_load(text)
    commands = [shlex.split(each) for each in re.findall(r"\borch (\w+ ci\b[^\n`'|;>]*)", text)]
    assert {command for command, *_ in commands} == {"up", "exec", "run", "report", "down"}
    for command, *arguments in commands:
        orch.get_command(click.Context(orch), command).make_context(command, arguments)


def test_compose_accepts_the_docker_in_docker_file():
    has_plugin = subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
    compose = ["docker", "compose"] if has_plugin else ["docker-compose"]
    command = [*compose, "-f", FOLDER / "docker-in-docker.yml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, env=os.environ | {"ORCH_SOURCE": "file:///orch"}))[
        "services"
    ]
    assert not any("ports" in service for service in services.values())
    subprocess.run(["sh", "-n"], input=services["job"]["command"][-1].replace("$$", "$"), text=True, check=True)
