"""Runs the command line in forks of a process that has loaded it once. `forks.py` is the other end.

A fork can list the calls by which it changes something, and SIGKILL itself at one. Those calls take turns, so the
state before one is the state after another, and a kill after each is also a kill before each.
"""

import http.client
import importlib
import io
import json
import os
import pkgutil
import re
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from collections import Counter
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import orchestrator.cli
from orchestrator.runtime.docker import images
from orchestrator.runtime.docker.stream import Stream
from orchestrator.runtime.docker.transport import Client

CODECS = ("ascii", "idna", "latin_1", "utf_8_sig")
LAZILY_LOADED = ("psycopg", "concurrent.futures.thread", *(f"encodings.{name}" for name in CODECS))
"""A fork that has dropped its rights may be unable to read the interpreter's files."""
PACKAGES = ("checks", "cli", "contract", "core", "git", "lifecycle", "plan", "runtime")
MODULES = ("api", "worktrees")
GIT_READS = re.compile(
    r"(rev-parse|rev-list|for-each-ref|ls-files|ls-tree|ls-remote|status|diff-\w+|check-\w+|cat-file|log|remote"
    r"|symbolic-ref -q \S+$|config (--get\S*|\S+$)|hash-object(?!.* -w))"
)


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


def run(request):
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(request[name], os.O_WRONLY | os.O_CREAT), number)
    if watch := request["watch"]:
        Changes(request["points"], watch["fatal"], watch["roots"]).watch(finely=watch["finely"])
    if user := request["user"]:
        os.setgroups(user["groups"])
        os.setgid(user["id"])
        os.setuid(user["id"])
    sys.argv = ["orch", *request["arguments"]]
    try:
        orchestrator.cli.main()
    except SystemExit as end:
        sys.stdout.flush()
        os._exit(end.code)


def serve():
    own = [f"orchestrator.{name}" for name in MODULES]
    for package in PACKAGES:
        folder = Path(orchestrator.__file__).with_name(package)
        own += [module.name for module in pkgutil.walk_packages([str(folder)], f"orchestrator.{package}.")]
    for name in (*LAZILY_LOADED, *own):
        importlib.import_module(name)
    for line in sys.stdin:
        if not (child := os.fork()):
            try:
                run(json.loads(line))
            finally:
                traceback.print_exc()
                os._exit(1)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    serve()
