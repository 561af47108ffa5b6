"""orch as its users get it: installed away from the checkout, with the files that it bundles."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support.projects import repository
from support.trees import Tree, git

pytestmark = pytest.mark.engine

CHECKOUT = Path(__file__).parents[2]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files(folder):
    found = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path.relative_to(folder): path.read_bytes() for path in found}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """What a commit of the checkout would hold."""
    folder = tmp_path_factory.mktemp("source")
    for name in git(CHECKOUT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    git(folder, "init", "-q")
    Tree(folder, "main").commit()
    return folder


def as_wheel(source, folder):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, f"--wheel-dir={folder}", source, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


def as_git_url(source, folder):
    return f"git+{source.as_uri()}"


def install(requirement, prefix):
    """The libraries are this Python's. Its own `.pth` files are not read, so its editable orch is out of reach."""
    venv.create(prefix, symlinks=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run(prefix / "bin/python", "-m", "pip", "install", *OFFLINE, "--ignore-installed", requirement, cwd=prefix)
    return packages / "orchestrator"


@pytest.mark.parametrize("form", [as_wheel, as_git_url])
def test_the_installed_orch_brings_up_its_example(form, source, tmp_path):
    package = install(form(source, tmp_path), tmp_path / "venv")
    orch, python, desk = tmp_path / "venv/bin/orch", tmp_path / "venv/bin/python", tmp_path / "desk"

    assert str(python) in orch.read_text()
    where = "from orchestrator.core.bundled import bundled; print(bundled('images'))"
    assert run(python, "-c", where, cwd=tmp_path).strip() == str(package / "_bundled/images")
    for name in ("images", "examples", "compose-templates"):
        assert files(package / "_bundled" / name) == files(source / name)
    assert {path: data for path, data in files(package).items() if path.parts[0] != "_bundled"} == files(
        source / "orchestrator"
    )
    run(orch, "init", cwd=repository(tmp_path / "flask", {"requirements.txt": "flask"}))
    assert "python -m flask" in (tmp_path / "flask/orch.yml").read_text()

    run(orch, "init", "--example", "release-desk", desk, cwd=tmp_path)
    for command in ("up", "health"):
        assert run(orch, command, "he-03-a", cwd=desk).splitlines()[-3:] == [
            "PASS he-03 environment-ready",
            "environment=he-03-a userPathReady=true",
            "isolation=verified cleanupScope=task-only",
        ]
    run(orch, "down", "he-03-a", cwd=desk)
