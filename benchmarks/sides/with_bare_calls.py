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

    def volume(role: str, **options: str) -> dict[str, str]:
        return dict(api.create_volume(f"{stack.name}-{role}", "local", options, stack.labels))

    def start(alias: str, host: dict[str, Any], **container: Any) -> str:
        container["host_config"] = api.create_host_config(network_mode=stack.name, **host)
        container["networking_config"] = {"EndpointsConfig": {stack.name: {"Aliases": [alias]}}}
        made = api.create_container(labels=stack.labels, **container)["Id"]
        api.start(made)
        return str(made)

    def start_database() -> str:
        layers = f"lowerdir={':'.join(stack.db['layers'])}"
        own = f"upperdir={volume('top')['Mountpoint']},workdir={volume('work')['Mountpoint']}"
        overlay = volume("overlay", type="overlay", device="overlay", o=f"index=off,{layers},{own}")
        host = {"binds": [f"{overlay['Name']}:{stack.db['folder']}"], "tmpfs": {stack.tmpfs: ""}}
        network.result()
        return start("db", host, image=stack.db["image"], entrypoint=stack.db["entrypoint"], user="postgres")

    def start_app() -> str:
        app = {key: stack.app[key] for key in ("image", "user", "working_dir", "environment")}
        host = {"binds": [f"{stack.worktree}:/workspace"], "port_bindings": {stack.app_port: ("127.0.0.1", stack.port)}}
        network.result()
        return start("app", host, command=["sh", "-c", stack.script], ports=[stack.app_port], **app)

    with ThreadPoolExecutor() as pool:
        network = pool.submit(api.create_network, stack.name, labels=stack.labels)
        starting = [pool.submit(start_database), pool.submit(start_app)]
    both = [each.result() for each in starting]
    Answer(*stack.answer).wait(
        stack.port, lambda: all(api.inspect_container(each)["State"]["Running"] for each in both)
    )


if __name__ == "__main__":
    main(SimpleNamespace(**json.loads(sys.argv[1])))
