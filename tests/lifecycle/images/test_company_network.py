import json

import pytest
from support.company import INDEX, PASSWORD, company
from support.trees import engine

from orchestrator.core.settings import Settings

PIP = f"pip install --disable-pip-version-check --retries 0 --index-url {INDEX}"


@pytest.fixture
def network(tmp_path):
    with company(tmp_path) as server:
        yield server


def test_a_build_and_an_install_get_the_ca_and_the_proxy_and_keep_no_password(tree, network, tmp_path):
    network.publish("built")
    network.publish("installed")
    keep = "RUN true\nWORKDIR /copied\nCOPY *.py .\nCOPY . .\n"
    tree.write("Dockerfile", f"FROM python:3.13-slim AS base\nRUN {PIP} built\nFROM base\n{keep}")
    tree.edit("orch.yml", "image: python:3.13-slim", "build: .")
    tree.contract(install={"run": f"{PIP} installed", "inputs": ["pg.py"]})

    error = tree.up(code=None, env={"HTTPS_PROXY": network.proxy})["error"]
    assert "certificate was not trusted" in error["message"]
    assert "`certificates`" in error["repair"]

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
