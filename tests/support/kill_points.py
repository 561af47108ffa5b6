"""Lists the calls by which a fork of orch changes something, and has it SIGKILL itself at one.

Those calls take turns, so the state before one is the state after another, and a kill after each is also a kill before
each.
"""

import http.client
import io
import os
import re
import shutil
import signal
import subprocess
import threading
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from orchestrator.runtime.docker import images
from orchestrator.runtime.docker.stream import Stream
from orchestrator.runtime.docker.transport import Client
from orchestrator.runtime.kubernetes.api import Api

GIT_READS = re.compile(
    r"(rev-parse|rev-list|for-each-ref|ls-files|ls-tree|ls-remote|status|diff-\w+|check-\w+|cat-file|log|remote"
    r"|symbolic-ref -q \S+$|config (--get\S*|\S+$)|hash-object(?!.* -w))"
)
CLUSTER_CHANGES = re.compile("create|change|remove|run a command")


class Changes:
    """Names each call by what it does and by how many like it came first, since threads vary the order."""

    def __init__(self, log, fatal, roots):
        self._log, self._fatal, self._roots = os.open(log, os.O_WRONLY | os.O_CREAT), fatal, tuple(roots)
        self._turn, self._counts, self._sending = threading.RLock(), Counter(), threading.local()

    def watch(self, *, finely):
        """`finely` adds each file that is opened for writing or deleted, each folder, and requests in flight."""
        self._wrap(Client, "send", self._request)
        self._wrap(images, "import_image", lambda *_: "engine import")
        self._wrap(Stream, "start", lambda *_: "engine exec")
        self._wrap(Api, "_ask", lambda _, action, request: CLUSTER_CHANGES.match(action) and f"cluster {action}")
        self._wrap(subprocess, "run", self._git)
        for name in ("replace", "rename", "link"):
            self._wrap(os, name, lambda _, path, name=name, **__: self._file(name, path))
        whole = [(shutil, "rmtree"), (Path, "rmdir"), (Path, "unlink")]
        fine = [(os, "mkdir"), (os, "rmdir"), (os, "unlink"), (Path, "touch"), (Path, "write_text")]
        for owner, name in fine if finely else whole:
            self._wrap(owner, name, lambda path, *_, name=name, **options: self._change(name, path, options))
        if finely:
            self._wrap(io, "open", lambda path, mode="r", *_, **__: "r" not in mode and self._file("open", path))
            answer = http.client.HTTPConnection.getresponse

            def unanswered(connection):
                if call := vars(self._sending).pop("call", None):
                    self._reach(f"during {call}")
                return answer(connection)

            http.client.HTTPConnection.getresponse = unanswered

    def _wrap(self, owner, name, describe):
        real = getattr(owner, name)

        def watched(*arguments, **options):
            if not (call := describe(*arguments, **options)):
                return real(*arguments, **options)
            with self._turn:
                result = real(*arguments, **options)
                self._reach(f"after {call}")
                return result

        setattr(owner, name, watched)

    def _reach(self, point):
        point = re.sub(r"\d{8}T[\d-]+|\b[0-9a-f]{6,}\b", "*", point)
        self._counts[point] += 1
        point += f" #{self._counts[point]}"
        os.write(self._log, f"{point}\n".encode())
        if point == self._fatal:
            os.kill(os.getpid(), signal.SIGKILL)
            threading.Event().wait()

    def _request(self, _, request, **__):
        method, url = request.method, urlsplit(request.url)
        path = re.sub(r"^/v[\d.]+", "", unquote(url.path))
        # An exec is nothing until it is started. The others go on after the first of their answer has come.
        if method in ("GET", "HEAD") or path.endswith("/exec") or path in ("/images/create", "/build"):
            return None
        name = dict(parse_qsl(url.query)).get("name", "")
        role = re.search(r"^orch-.*-[0-9a-f]{10}(-.*)", name)
        path = re.sub(r"orch-.*-[0-9a-f]{10}", "", path)
        self._sending.call = f"engine {method} {path}{role[1] if role else ''}"
        return self._sending.call

    def _git(self, command, **_):
        words = re.sub(r"^git( -[Cc] \S+| --git-dir=\S+)* ", "", " ".join(map(str, command)))
        return command[0] == "git" and not GIT_READS.match(words) and "git " + re.match(r"[\w-]+( [a-z]+\b)?", words)[0]

    def _change(self, name, path, options):
        if "dir_fd" in options:
            return f"{name} within a folder"
        return not (name == "unlink" and not os.path.lexists(path)) and self._file(name, path)

    def _file(self, name, path):
        """Locks are left out, which mean nothing once their holder is dead, and so are temporary files."""
        if isinstance(path, int) or not str(path).startswith(self._roots) or "/locks" in str(path):
            return None
        return f"{name} {Path(path).name}"
