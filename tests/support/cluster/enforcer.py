"""Keeps each node's rules in step with the NetworkPolicies: `python -m support.cluster.enforcer FOLDER PID`.

It is also the last of the nodes' network plugins, so a pod's rules are in place before its first process starts.
"""

import json
import os
import subprocess
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer

import requests

from support.cluster import layout, policies

PATHS = {"pods": "api/v1", "namespaces": "api/v1", "networkpolicies": "apis/networking.k8s.io/v1"}
COREDNS = policies.Pod(layout.DNS, "control-plane", "kube-system", {"k8s-app": "kube-dns"})
"""It is no pod here, but a policy finds it where it would on most clusters."""


@dataclass
class Sandbox:
    node: str
    address: str
    pod: dict
    """As last seen, since a pod that is deleted by force runs on for a moment."""


class Enforcer:
    def __init__(self, pki, control_plane_pid):
        self._pki = pki
        self._networks = {node: layout.network_of(node, control_plane_pid) for node in layout.NODES}
        self._changed = threading.Condition()
        self._objects = {kind: {} for kind in PATHS}
        self._sandboxes = {}
        self._inputs = None
        self._applied = {}
        self._enforced = True

    def follow(self, kind):
        session = requests.Session()
        session.trust_env = False
        session.verify = str(self._pki / "ca.crt")
        session.cert = (str(self._pki / "admin.crt"), str(self._pki / "admin.key"))
        while True:  # The server ends each watch in time.
            try:
                self._list_and_watch(session, kind)
            except requests.RequestException:
                traceback.print_exc()
                time.sleep(1)

    def attach(self, sandbox, node, address, uid):
        with self._changed:
            pod = self._changed.wait_for(lambda: self._objects["pods"].get(uid), timeout=10)
            assert pod, f"there is no pod {uid}"
            self._sandboxes[sandbox] = Sandbox(node, address, pod)
            self._apply()

    def detach(self, sandbox):
        with self._changed:
            self._sandboxes.pop(sandbox, None)
            self._apply()

    def switch(self, enforced):
        with self._changed:
            self._enforced = enforced
            self._apply()

    def _list_and_watch(self, session, kind):
        url = f"{layout.API}/{PATHS[kind]}/{kind}"
        answer = session.get(url)
        answer.raise_for_status()
        listing = answer.json()
        known = {item["metadata"]["uid"]: item for item in listing["items"]}
        self._replace(kind, known)
        query = {"watch": "true", "resourceVersion": listing["metadata"]["resourceVersion"]}
        with session.get(url, params=query, stream=True) as stream:
            stream.raise_for_status()
            for event in map(json.loads, filter(None, stream.iter_lines(chunk_size=None))):
                if event["type"] == "ERROR":
                    return
                uid = event["object"]["metadata"]["uid"]
                known[uid] = event["object"]
                if event["type"] == "DELETED":
                    del known[uid]
                self._replace(kind, known)

    def _replace(self, kind, known):
        with self._changed:
            self._objects[kind] = dict(known)
            self._changed.notify_all()
            self._apply()

    def _apply(self):
        for sandbox in self._sandboxes.values():
            sandbox.pod = self._objects["pods"].get(sandbox.pod["metadata"]["uid"], sandbox.pod)
        pods = [COREDNS, *map(_pod, self._sandboxes.values())]
        namespaces = {each["metadata"]["name"]: _labels(each) for each in self._objects["namespaces"].values()}
        in_force = list(self._objects["networkpolicies"].values()) if self._enforced else []
        inputs = (in_force, pods, namespaces)
        if inputs == self._inputs:  # Most events are of a pod's status.
            return
        for node, network in self._networks.items():
            rules = policies.ruleset(node, *inputs)
            if rules != self._applied.get(node):
                subprocess.run(["nsenter", f"--net={network}", "nft", "-f", "-"], input=rules, text=True, check=True)
                self._applied[node] = rules
        self._inputs = inputs


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.enforcer.switch(self.path == "/on")
        self._answer({})

    def do_POST(self):
        """A call of the network plugin, which answers with the result of the one before it."""
        _, command, node, sandbox = self.path.split("/")
        result = json.loads(self.rfile.read(int(self.headers["Content-Length"]))).get("prevResult")
        if command == "ADD":
            arguments = dict(pair.split("=") for pair in self.headers["Arguments"].split(";"))
            address = result["ips"][0]["address"].partition("/")[0]
            self.server.enforcer.attach(sandbox, node, address, arguments["K8S_POD_UID"])
        elif command == "DEL":
            self.server.enforcer.detach(sandbox)
        self._answer(result)

    def log_message(self, *_):
        """The default needs the client's address, and a unix socket gives none."""

    def _answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def _labels(item):
    return item["metadata"].get("labels", {})


def _pod(sandbox):
    pod = sandbox.pod
    ports = tuple(port for container in pod["spec"]["containers"] for port in container.get("ports", []))
    return policies.Pod(sandbox.address, sandbox.node, pod["metadata"]["namespace"], _labels(pod), ports)


def _give_up(failure):
    """Then no pod starts. To go on without a watch would leave old rules in force, unnoticed."""
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def main(folder, control_plane_pid):
    threading.excepthook = _give_up
    enforcer = Enforcer(Path(folder, "pki"), control_plane_pid)
    for kind in PATHS:
        threading.Thread(target=enforcer.follow, args=(kind,), daemon=True).start()
    os.chdir(folder)  # A socket's path must be short.
    ThreadingUnixStreamServer.request_queue_size = 256
    with ThreadingUnixStreamServer(layout.ENFORCER_SOCKET, Handler) as server:
        server.enforcer = enforcer
        server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
