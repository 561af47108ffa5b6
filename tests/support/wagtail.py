"""An app that nobody here wrote: the project that `wagtail start` makes, generated from the pinned wheel."""

import shutil
import subprocess
from pathlib import Path

from orchestrator.core import cache
from orchestrator.git.packing import tar_of
from orchestrator.lifecycle.images import wheels
from support.trees import git, image

LOCK = Path(__file__).with_suffix(".lock")
CONTRACT = Path(__file__).with_suffix(".yml")
GENERATOR = ("wagtail-", "django-", "asgiref-", "sqlparse-")
"""The wheels that `wagtail start` imports."""
START = """
set -e
mkdir /tmp/lib /tmp/site
tar -x -C /tmp/lib
for wheel in /tmp/lib/*.whl; do python -m zipfile -e "$wheel" /tmp/lib; done
PYTHONPATH=/tmp/lib python -B -m wagtail.bin.wagtail start mysite /tmp/site >&2
tar -c -C /tmp/site .
"""
DATABASE_SETTING = """
# libpq takes the host, user and password from the PG* variables.
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": __import__("os").environ["PGDATABASE"]}}
INSTALLED_APPS += ["django.contrib.postgres"]  # Django refuses Wagtail's Postgres search index without it.
"""


def write_site(folder: Path) -> None:
    """Only the database setting is added to what Wagtail writes."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "--no-same-owner", "-C", folder], input=_generate(), check=True)
    with (folder / "mysite/settings/base.py").open("a") as settings:
        settings.write(DATABASE_SETTING)


def write_project(folder: Path) -> Path:
    """Makes `folder` a git repository on `main`, with the site and a contract."""
    write_site(folder)
    shutil.copy(LOCK, folder / "requirements.lock")
    shutil.copy(CONTRACT, folder / "orch.yml")
    (folder / ".gitignore").write_text("__pycache__/\n")
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "-c", "user.name=Test", "-c", "user.email=test@example.test", "commit", "-q", "-m", "Start the site")
    return folder


def _generate() -> bytes:
    """The project as a tar. The host's Python may be too old for this Django, so the app's image makes it."""
    target = _in_image(wheels.PROBE).decode()
    fetched = wheels.fetch(LOCK.read_bytes(), target, cache.folder("wheels"), lambda line: None)
    with tar_of({wheel.name: wheel for wheel in fetched if wheel.name.startswith(GENERATOR)}) as tar:
        return _in_image(["sh", "-c", START], tar.read())


def _in_image(command: list[str], stdin: bytes = b"") -> bytes:
    run = ["docker", "run", "--rm", "-i", "--network=none", "--tmpfs=/tmp", image("python:3.13-slim")]
    return subprocess.run([*run, *command], input=stdin, stdout=subprocess.PIPE, check=True).stdout
