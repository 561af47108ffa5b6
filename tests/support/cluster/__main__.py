"""A cluster for development: `PYTHONPATH=tests python -m support.cluster FILE`, and in another shell `source FILE`.

The file appears when the cluster is ready, and both go when this process ends.
"""

import argparse
import shlex
import signal
from pathlib import Path

from support.cluster import Cluster
from support.cluster.layout import ENFORCER_SOCKET, KUBECTL


def exports(cluster):
    lines = [f"export {name}={shlex.quote(value)}" for name, value in cluster.variables.items()]
    lines += [f"export ORCH_TEST_CLUSTER={shlex.quote(str(cluster.folder))}"]
    functions = {
        "kubectl": f'{shlex.quote(str(KUBECTL))} --cache-dir="$ORCH_TEST_CLUSTER/kubectl" "$@"',
        "admin": f'{shlex.join(cluster.kubectl_command)} "$@"',
        "policies": f'curl -fs -o /dev/null --unix-socket "$ORCH_TEST_CLUSTER/{ENFORCER_SOCKET}" -X PUT "enforcer/$1"',
    }
    lines += ["# kubectl has orch's rights, and admin is kubectl with all. policies takes `on` or `off`."]
    lines += [f"{name}() {{ {body}; }}" for name, body in functions.items()]
    return "\n".join(lines) + "\n"


def main():
    parser = argparse.ArgumentParser(prog="python -m support.cluster", description=__doc__)
    parser.add_argument("file", type=Path)
    file = parser.parse_args().file
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Cluster() as cluster:
        file.write_text(exports(cluster))
        print(f"The cluster is ready. To use it: source {file}", flush=True)
        try:
            signal.pause()
        except KeyboardInterrupt:
            file.unlink()


main()
