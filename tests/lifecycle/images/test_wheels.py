import hashlib
import io
import json
import os
import subprocess
import sys
import zipfile

import pytest
from support.file_server import file_server

from orchestrator.core.errors import OrchError
from orchestrator.core.events import ignore
from orchestrator.lifecycle.images import wheels

GLIBC = "demo-1.0-cp313-cp313-manylinux2014_aarch64.whl"
MUSL = "demo-1.0-cp313-cp313-musllinux_1_1_aarch64.whl"
TOO_NEW = "demo-1.0-cp313-cp313-manylinux_2_99_aarch64.whl"


def wheel(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("demo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n")
        archive.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        archive.writestr("demo.py", f"# {name}")
    return buffer.getvalue()


FILES = {name: wheel(name) for name in (GLIBC, MUSL, TOO_NEW)}
LOCK = " ".join(["demo==1.0", *(f"--hash=sha256:{hashlib.sha256(data).hexdigest()}" for data in FILES.values())])


def container(libc="glibc", release=(2, 41), minor=13):
    markers = {"implementation_name": "cpython", "platform_machine": "aarch64"}
    return json.dumps(
        {"libc": libc, "release": release, "abi": f"cp3{minor}", "python": [3, minor, 1], "markers": markers}
    )


@pytest.fixture
def index(monkeypatch):
    with file_server() as server:
        server.files |= {f"/{name}": data for name, data in FILES.items()}
        server.files["/simple/demo/"] = "".join(f'<a href="/{name}">{name}</a>' for name in FILES).encode()
        for name in [name for name in os.environ if name.startswith("PIP_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        yield server


def test_each_container_gets_its_own_wheel_once(index, tmp_path):
    def fetch(probe):
        return wheels.fetch(LOCK.encode(), probe, tmp_path, ignore)

    (first,) = fetch(container())
    assert (first.name, first.read_bytes()) == (GLIBC, FILES[GLIBC])
    assert [file.name for file in fetch(container("musl", (1, 2)))] == [MUSL]

    index.asked.clear()
    assert fetch(container()) == [first]
    assert index.asked == []

    first.chmod(0o644)
    first.write_bytes(b"damaged")
    assert [file.read_bytes() for file in fetch(container())] == [FILES[GLIBC]]


@pytest.mark.parametrize(
    ("probe", "cause"), [(container(), "hash"), (container(minor=12), "demo==1.0")], ids=["hash", "fit"]
)
def test_a_changed_or_missing_wheel_fails_and_keeps_nothing(index, tmp_path, probe, cause):
    index.files[f"/{GLIBC}"] = wheel("changed")
    with pytest.raises(OrchError) as caught:
        wheels.fetch(LOCK.encode(), probe, tmp_path, ignore)
    assert caught.value.code == "download-failed"
    assert cause in caught.value.message
    assert list(tmp_path.iterdir()) == []


def test_the_probe_describes_the_python_that_runs_it():
    from packaging.markers import default_environment

    output = subprocess.check_output([sys.executable, *wheels.PROBE[1:]], text=True)
    assert wheels.Interpreter.parse(f"a warning\n{output}").markers == default_environment()


def test_an_image_without_python_is_a_missing_runtime(tmp_path):
    with pytest.raises(OrchError) as caught:
        wheels.fetch(LOCK.encode(), "python3: not found", tmp_path, ignore)
    assert caught.value.code == "runtime-missing"
