import json
import re
from pathlib import Path

import pytest
from support.company import INDEX, PASSWORD, company
from support.strangers import state_folder
from support.trees import LONG, engine

from orchestrator.core.egress import BUNDLE
from orchestrator.core.settings import Settings

BUILDX = Path(__file__).parents[3] / ".tools/buildx/usr/libexec/docker/cli-plugins"
SYNTAX = "# syntax=docker/dockerfile:1\n"
PIP = f"pip install --disable-pip-version-check --index-url {INDEX}"


@pytest.fixture
def network(tmp_path):
    with company(tmp_path) as server:
        yield server


@pytest.fixture
def tree(tree):
    """It has no fixture to build again after each install."""
    tree.edit("app.py", "select text from notes order by id", "select 'first'")
    tree.contract(migrate=None, seed=None)
    tree.edit("orch.yml", "count(*) > 0 from notes", "true")
    return tree


@pytest.fixture
def pins(tree, network):
    """Installs a requirements file. Returns what each module says that it is, and whether that only added packages."""
    tree.contract(install={"run": f"{PIP} -r requirements.txt", "inputs": ["requirements.txt"]})
    variables = {"https_proxy": network.proxy, "REQUESTS_CA_BUNDLE": str(network.authority)}

    def install(*names):
        tree.write("requirements.txt", "".join(f"{name}==1.0\n" for name in names))
        before = set(state_folder(tree).glob("logs/*"))
        receipt = tree.up(env=variables)
        logs = "".join(path.read_text() for path in set(state_folder(tree).glob("logs/*")) - before)
        assert PASSWORD not in logs
        found = tree.sh("find /usr/local/lib -name 'lib_*.py' -exec cat {} +")
        how = "added" if "only added packages" in logs else "whole" if "install: built" in logs else "kept"
        assert receipt["status"] == "ready"
        return sorted(re.findall("lib_(.*)'", found)), how

    return install


def test_an_install_does_only_the_work_that_an_edit_calls_for(tree, network, pins):
    network.publish("lib_a")
    network.publish("lib_b")
    assert pins("lib_a") == (["a 1.0"], "whole")
    tree.contract(app={"environment": {"LOG_LEVEL": "debug"}})
    assert pins("lib_a") == (["a 1.0"], "kept")
    assert pins("lib_a", "lib_b") == (["a 1.0", "b 1.0"], "added")
    assert pins("lib_b") == (["b 1.0"], "whole")
    assert network.downloads == ["lib_a", "lib_b"]


@pytest.mark.skipif(not LONG, reason="one of the long tests")
def test_an_install_starts_from_nothing_where_an_earlier_one_would_show(network, pins):
    network.publish("lib_a", requires=["lib_loose"])
    network.publish("lib_loose")
    network.publish("lib_b")
    network.publish("lib_twin", module="lib_b")
    pins("lib_a")
    network.publish("lib_loose", "2.0")
    assert pins("lib_a", "lib_b") == (["a 1.0", "b 1.0", "loose 2.0"], "whole")
    pins("lib_b")
    assert pins("lib_twin", "lib_b")[1] == "whole"


@pytest.mark.parametrize("builder", ["classic", "buildkit"] if LONG else ["buildkit"])
def test_a_build_and_an_install_get_the_ca_and_the_proxy_and_keep_no_password(
    builder, tree, network, tmp_path, monkeypatch
):
    """The credential helper is broken, too, and the Dockerfile's `syntax` must call for no registry."""
    configuration = {"credsStore": "absent", "cliPluginsExtraDirs": [str(BUILDX)]}
    (tmp_path / "config.json").write_text(json.dumps(configuration))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("DOCKER_BUILDKIT", "0" if builder == "classic" else "")
    network.publish("built")
    network.publish("installed")
    keep = "RUN true\nWORKDIR /copied\nCOPY *.py .\nCOPY . .\n"
    tree.write("Dockerfile", f"{SYNTAX}FROM python:3.13-slim AS base\nRUN {PIP} --retries 0 built\nFROM base\n{keep}")
    tree.edit("orch.yml", "image: python:3.13-slim", "build: .")
    tree.contract(install={"run": f"{PIP} installed", "inputs": ["pg.py"]})

    error = tree.up(code=None, env={"HTTPS_PROXY": network.proxy})["error"]
    assert "certificate was not trusted" in error["message"]
    assert "`certificates`" in error["repair"]
    assert ("failed to solve" in error["message"]) == (builder == "buildkit")

    settings = {"images": Settings.load().images, "proxy": network.proxy, "certificates": network.authority.name}
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    variables = {"ORCH_SETTINGS": str(tmp_path / "settings.json")}
    tree.up(env=variables)
    assert (
        tree.sh("python -c 'import built, installed; print(built.NAME, installed.NAME)'") == "built 1.0 installed 1.0"
    )
    assert tree.sh("env | grep -iE 'proxy|orch-trust'; ls -A /copied | grep -E 'orch|ca.pem|dockerignore'; :") == ""
    assert tree.sh(f"grep -rl {PASSWORD} /etc /root /tmp /var/tmp; :") == ""
    with engine() as api:
        image = api.inspect_container(next(id for (_, name), id in tree.objects().items() if name.endswith("-app")))[
            "Image"
        ]
        history = api.history(image)
        images = [api.inspect_image(each["Id"]) for each in history if each["Id"] != "<missing>"]
    assert PASSWORD not in json.dumps([history, images])


def test_a_dockerfile_that_would_record_the_proxy_gets_no_password(tree, network):
    start = "FROM --platform=linux python:3.13-slim"
    tree.write("Dockerfile", f"{start}\nARG https_proxy\nENV KEPT=$https_proxy\nRUN echo $KEPT; ls $PIP_CERT; exit 7\n")
    tree.edit("orch.yml", "image: python:3.13-slim", "build: .")
    receipt = tree.up(code=12, env={"https_proxy": network.proxy, "SSL_CERT_FILE": str(network.authority)})
    assert f"http://{network.proxy.rpartition('@')[2]}\n" in receipt["error"]["output"]
    assert f"{BUNDLE}\n" in receipt["error"]["output"]
    assert "without a login" in " ".join(receipt["notes"])


def test_doctor_checks_the_ca_and_the_proxy(tree, network):
    def checks(proxy):
        found = tree.json("doctor", code=None, env={"https_proxy": proxy, "SSL_CERT_FILE": str(network.authority)})
        assert PASSWORD not in json.dumps(found)
        return {each["name"]: each for each in found["checks"]}

    sound = checks(network.proxy)
    assert str(network.authority) in sound["certificates"]["message"]
    assert sound["proxy"]["status"] == "ok"
    assert "loopback" in checks(f"http://worker:{PASSWORD}@127.0.0.1:{network.server_port}")["proxy"]["message"]
    network.shutdown()
    network.server_close()
    assert "does not answer" in checks(network.proxy)["proxy"]["message"]
