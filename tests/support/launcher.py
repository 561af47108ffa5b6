"""Runs the command line in forks of a process that has loaded it once. `forks.py` is the other end."""

import gc
import importlib
import os
import pkgutil
import re
import sys
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

import orchestrator.cli
from orchestrator.contract.section import Section

CODECS = ("ascii", "idna", "latin_1", "utf_8_sig")
LAZILY_LOADED = ("psycopg", "concurrent.futures.thread", *(f"encodings.{name}" for name in CODECS))
"""A fork that has dropped its rights may be unable to read the interpreter's files."""
LEFT_OUT = re.compile(r"\.(__main__|pytest_plugin|agents\.(mini_swe|server|toolbox))$")
"""These run when they are imported, or load a large library that a fork seldom needs."""


def load():
    own = [module.name for module in pkgutil.walk_packages(orchestrator.__path__, "orchestrator.")]
    for name in (*LAZILY_LOADED, *own):
        if not LEFT_OUT.search(name):
            importlib.import_module(name)
    build_validators(Section)
    gc.freeze()  # Or each fork's first collection would copy every page.


def build_validators(base):
    for model in base.__subclasses__():
        model.model_rebuild()
        build_validators(model)


def serve(tests):
    """Returns in each fork, with its request and standard streams."""
    while True:
        try:
            request = tests.recv()
        except EOFError:
            sys.exit()
        streams = [recv_handle(tests) for _ in range(3)]
        child = os.fork()
        if not child:
            tests.close()
            return request, streams
        for stream in streams:
            os.close(stream)
        tests.send(child)
        tests.send(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def become(request, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["variables"])
    sys.argv = request["command"]
    if watch := request["watch"]:
        from support.kill_points import Changes

        Changes(watch["log"], watch["fatal"], watch["roots"]).watch(finely=watch["finely"])
    if user := request["user"]:
        os.setgroups(user["groups"])
        os.setgid(user["id"])
        os.setuid(user["id"])


if __name__ == "__main__":
    load()
    become(*serve(Connection(int(sys.argv[1]))))
    orchestrator.cli.main()
