"""A script that starts a stack with testcontainers, and ends at its answer."""

import json
import sys
from types import SimpleNamespace

from testcontainers.core.container import DockerContainer
from testcontainers.core.network import Network

from benchmarks.answer import POLL, Answer


def main(stack: SimpleNamespace) -> None:
    network = Network(docker_network_kw={"labels": stack.labels}).create()

    def container(image: str, environment: dict[str, str], command: list[str], **rest: object) -> DockerContainer:
        made = DockerContainer(image, env=environment, network=network).with_command(command)
        return made.with_kwargs(labels=stack.labels, **rest)

    container(**stack.db).with_tmpfs_mount(stack.tmpfs).with_network_aliases("db").start()
    # The app's container starts while the cluster is made, and waits for the port itself.
    waiting = f"until (: </dev/tcp/db/5432) 2>/dev/null; do sleep {POLL}; done"
    app = container(**stack.app, command=["bash", "-c", f"{waiting}; {stack.script}"])
    # with_bind_ports would publish on every address.
    app.ports[f"{stack.app_port}/tcp"] = ("127.0.0.1", stack.port)  # type: ignore[assignment]
    app.with_volume_mapping(stack.worktree, "/workspace", "rw").start()

    def is_running() -> bool:
        app.reload()
        return app.status == "running"

    Answer(*stack.answer).wait(stack.port, is_running)


if __name__ == "__main__":
    main(SimpleNamespace(**json.loads(sys.argv[1])))
