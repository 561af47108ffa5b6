"""A script that starts a snapshot and the app side by side with the fewest Engine calls, and ends at the answer."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import docker

from benchmarks.answer import Answer


def main(stack: SimpleNamespace) -> None:
    api = docker.from_env().api
    api.create_network(stack.name, labels=stack.labels)

    def start(alias: str, options: dict[str, Any], **host: Any) -> str:
        networks: Any = {stack.name: api.create_endpoint_config(aliases=[alias])}
        created = api.create_container(
            **options,
            labels=stack.labels,
            host_config=api.create_host_config(network_mode=stack.name, **host),
            networking_config=api.create_networking_config(networks),
        )
        api.start(created["Id"])
        return str(created["Id"])

    init = stack.app.pop("init")
    options = stack.app | {"command": ["sh", "-c", stack.script], "ports": [stack.app_port]}
    published = {stack.app_port: ("127.0.0.1", stack.port)}
    with ThreadPoolExecutor() as pool:
        db = pool.submit(start, "db", stack.db, tmpfs=[stack.tmpfs])
        app = start("app", options, init=init, binds=[f"{stack.worktree}:/workspace"], port_bindings=published)
    both = (db.result(), app)
    Answer(*stack.answer).wait(
        stack.port, lambda: all(api.inspect_container(each)["State"]["Running"] for each in both)
    )


if __name__ == "__main__":
    main(SimpleNamespace(**json.loads(sys.argv[1])))
