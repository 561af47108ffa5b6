"""A script that starts a snapshot and the app side by side with the fewest Engine calls, and ends at the answer."""

import json
import sys
from types import SimpleNamespace
from typing import Any

from benchmarks.answer import Answer
from orchestrator.core import concurrency
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.docker.engine import Engine


def main(stack: SimpleNamespace) -> None:
    engine = Engine(Endpoint.current())
    with engine.connection.api("make a network") as api:
        api.create_network(stack.name, labels=stack.labels)

    def start(alias: str, body: dict[str, Any], **host: object) -> str:
        body |= {"Labels": stack.labels, "HostConfig": {"NetworkMode": stack.name, **host}}
        body |= {"NetworkingConfig": {"EndpointsConfig": {stack.name: {"Aliases": [alias]}}}}
        engine.start(container := engine.create_container(f"{stack.name}-{alias}", body))
        return container

    db = {"Image": stack.db["image"], "User": stack.db["user"], "Entrypoint": stack.db["entrypoint"]}
    starting = concurrency.spawn(lambda: start("db", db, Tmpfs={stack.tmpfs: ""}))
    port, variables = f"{stack.app_port}/tcp", [f"{name}={value}" for name, value in stack.app["environment"].items()]
    app = {"Image": stack.app["image"], "User": stack.app["user"], "WorkingDir": stack.app["working_dir"]}
    app |= {"Cmd": ["sh", "-c", stack.script], "Env": variables, "ExposedPorts": {port: {}}}
    published = {port: [{"HostIp": "127.0.0.1", "HostPort": str(stack.port)}]}
    both = start("app", app, Binds=[f"{stack.worktree}:/workspace"], PortBindings=published), starting.result()
    Answer(*stack.answer).wait(
        stack.port, lambda: all(engine.existing("container", each)["State"]["Running"] for each in both)
    )


if __name__ == "__main__":
    main(SimpleNamespace(**json.loads(sys.argv[1])))
