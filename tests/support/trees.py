"""Real repositories of the notes app, and orch run in them as a user runs it."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import docker
import yaml

from orchestrator import Environment
from orchestrator.core.settings import Settings
from support import forks

NOTES = Path(__file__).with_name("notes")
ORCH = str(Path(sys.executable).with_name("orch"))
LONG = bool(os.environ.get("ORCH_TEST_LONG"))


def image(name):
    """The image that runs for an official name on this machine."""
    return Settings.load().images.get(name, name)


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


@dataclass
class Tree:
    """A worktree, and the ID that its environment has."""

    path: Path
    id: str

    @classmethod
    def repository(cls, path, source=NOTES):
        """A new repository on `main`. It has no caches, so its first `up` takes several seconds."""
        shutil.copytree(source, path, ignore=shutil.ignore_patterns("__pycache__"))
        git(path, "init", "-q")
        tree = cls(path, "main")
        tree.commit()
        return tree

    def branch(self, name):
        """A linked worktree beside this one, on a new branch."""
        path = self.path.parent / name
        git(self.path, "worktree", "add", "-q", "-b", name, str(path))
        return Tree(path, name)

    def orch(self, *arguments, code=0, env=None, stdin=""):
        """Runs the command and checks its exit code, unless `code` is None."""
        done = self._run(arguments, os.environ | (env or {}), stdin)
        assert code in (None, done.returncode), f"orch {' '.join(arguments)}:\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr or "  | Traceback" in done.stderr, done.stderr
        return done

    def _run(self, arguments, variables, stdin):
        return forks.run([ORCH, *arguments], self.path, variables, stdin)

    def json(self, *arguments, **options):
        return json.loads(self.orch(*arguments, "--json", **options).stdout)

    def up(self, *arguments, **options):
        return self.json("up", self.id, *arguments, **options)

    def health(self, **options):
        return self.json("health", self.id, **options)

    def environment(self):
        return closing(Environment(self.id, folder=self.path))

    def sh(self, script):
        """The output of a script that must succeed in the app's container."""
        with self.environment() as environment:
            output = environment.exec(script)
        assert output.exit_code == 0, output.text
        return output.text.strip()

    def sql(self, query):
        """The first column."""
        with self.environment() as environment, environment.connect() as connection:
            cursor = connection.execute(query)
            return [row[0] for row in cursor] if cursor.description else []

    def notes(self):
        return self.sql("select text from notes order by id")

    def add_note(self, text):
        self.sql(f"insert into notes (text) values ('{text}')")

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def edit(self, name, old, new):
        text = (self.path / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def contract(self, **changes):
        """Merges into the contract's sections. None removes one."""
        document = yaml.safe_load((self.path / "orch.yml").read_text())
        for key, value in changes.items():
            document[key] = document.get(key, {}) | value if isinstance(value, dict) else value
        self.write("orch.yml", yaml.safe_dump({key: value for key, value in document.items() if value is not None}))

    def commit(self, message="Change"):
        git(self.path, "add", "-A")
        git(self.path, "commit", "-q", "-m", message)

    def objects(self):
        """What the engine has for this ID, by kind and name, asked without orch."""
        return labelled(f"orch.home={os.environ['ORCH_HOME']}", f"orch.environment={self.id}")


def engine():
    return closing(docker.from_env().api)


def labelled(*labels):
    filters = {"label": list(labels)}
    with engine() as api:
        found = {("container", each["Names"][0][1:]): each["Id"] for each in api.containers(all=True, filters=filters)}
        found |= {("network", each["Name"]): each["Id"] for each in api.networks(filters=filters)}
        return found | {
            ("volume", each["Name"]): each["Name"] for each in api.volumes(filters=filters)["Volumes"] or ()
        }


def remove_labelled(*labels):
    """Cleans up after a test without relying on the code under test."""
    with engine() as api:
        for (kind, _), identifier in labelled(*labels).items():
            getattr(api, f"remove_{kind}")(identifier, **({"force": True, "v": True} if kind == "container" else {}))


def prune(tree):
    """What a reboot and `docker system prune` leave of one environment: its volumes."""
    with engine() as api:
        for (kind, _), identifier in tree.objects().items():
            if kind == "container":
                api.stop(identifier)
                api.remove_container(identifier)
            elif kind == "network":
                api.remove_network(identifier)


def remove_all_of(home):
    """Every object and cached image that was made with this ORCH_HOME."""
    remove_labelled(f"orch.home={home}")
    remove_cached(f"orch.cache.home={home}")


def remove_cached(label):
    remove_labelled(label)
    with engine() as api:
        while images := api.images(filters={"label": label}):
            parents = {each["ParentId"] for each in api.images(all=True)}
            leaves = [each["Id"] for each in images if each["Id"] not in parents]
            if not leaves:  # The builder's cache has put another test's image on top, and these go with that.
                return
            with suppress(docker.errors.NotFound):
                api.remove_image(leaves[0], force=True)


def container_ids(receipt):
    return {role: each["id"] for role, each in receipt["resources"]["containers"].items()}


def statuses(receipt):
    return {check["name"]: check["status"] for check in receipt["checks"]}
