"""Volumes hold what the present image installs, and lose nothing that a service wrote."""

import os
import shutil
from pathlib import Path

import pytest
from support.trees import container_ids, engine, git

from orchestrator.runtime.docker.engine import Engine
from orchestrator.runtime.labels import MOUNT_POINT, ROLE

DOCKERFILE = "FROM python:3.13-slim\nCOPY shipped /shipped\n"


def archived(receipt, name):
    state = Path(receipt["resources"]["paths"]["state"])
    return [path.read_text() for path in sorted((state.parents[1] / "archive" / state.name).glob(f"*/files/{name}"))]


def built(tree, dockerfile, files, **app):
    tree.write("Dockerfile", dockerfile)
    for name, text in files.items():
        tree.write(f"shipped/{name}", text)
    tree.contract(migrate=None, seed=None, verify=[{"name": "up", "sql": "select 1"}])
    tree.contract(app={"build": ".", "command": "python manage.py migrate && exec python app.py", **app})
    tree.edit("orch.yml", "  image: python:3.13-slim\n", "")


def remove_containers(tree):
    with engine() as api:
        for (kind, name), container in tree.objects().items():
            if kind == "container" and not name.endswith("-db"):
                api.remove_container(container, force=True)


def test_a_volume_follows_its_image_and_keeps_what_the_service_wrote(tree, monkeypatch):
    files = {"version": "1", "old/gone": "", "edited": "image", "both": "1", "store": "\0one", "becomes-folder": ""}
    copies = "".join(f"COPY shipped {folder}\n" for folder in ("/workspace/media", "/named", "/declared"))
    built(tree, f"FROM python:3.13-slim\n{copies}VOLUME /declared\n", files)
    tree.write(".gitignore", "media\n__pycache__\n")
    tree.contract(
        app={"volumes": ["/workspace/media", "named:/named", "empty:/empty"]},
        services={"viewer": {"image": "python:3.13-slim", "command": "sleep 999", "volumes": ["named:/seen:ro"]}},
    )
    receipt = tree.up()
    everywhere = "for folder in /workspace/media /named /declared; do cd $folder; {}; done"
    tree.sh(everywhere.format(r"echo photo >upload; echo mine | tee edited >both; printf '\0rows' >store"))

    shutil.rmtree(tree.path / "shipped/old")
    (tree.path / "shipped/becomes-folder").unlink()
    for name, text in {"version": "2", "both": "2", "store": "\0two", "becomes-folder/new": "new"}.items():
        tree.write(f"shipped/{name}", text)
    put = Engine.put

    def put_half(self, container, folder, tar):
        """As if orch were killed while it sent the image's files."""
        if not (whole := tar.read()).count(b".orch-image.json") > 1:
            tar.seek(0)
            return put(self, container, folder, tar)
        tar.truncate(whole.rindex(b"orch-volume/.orch-image.json"))
        tar.seek(0)
        put(self, container, folder, tar)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, tree.environment() as environment, pytest.raises(KeyboardInterrupt):
        patch.setattr(Engine, "put", put_half)
        environment.up()
    remove_containers(tree)
    shutil.rmtree(Path(receipt["resources"]["paths"]["state"]) / "cache")
    tree.up()

    seen = tree.sh(everywhere.format("test ! -e old && cat version both upload edited store becomes-folder/new"))
    assert seen == "22photo\nmine\n\0rowsnew" * 3
    assert tree.sh("ls -A /empty") == ""
    assert tree.orch("exec", tree.id, "--service", "viewer", "--", "cat", "/seen/version").stdout == "2"
    assert [archived(receipt, f"{folder}/both") for folder in ("media", "named", "declared")] == [["mine\n"]] * 3


def test_dependencies_that_were_changed_by_hand_go_back_to_the_images(tree):
    dockerfile = "FROM python:3.13-slim\nCOPY shipped /workspace/node_modules\n"
    built(
        tree, dockerfile, {"left/index.js": "1", "gone.js": ""}, volumes=["packages:/workspace/node_modules", "/venv"]
    )
    receipt = tree.up()
    assert not [name for name in receipt["resources"]["volumes"] if "-data." in name and "packages" in name]
    tree.sh('test -z "$(ls -A /venv)" && mkdir node_modules/.cache && touch node_modules/.cache/x')
    assert container_ids(tree.up()) == container_ids(receipt)

    tree.sh("cd node_modules; echo patched >left/index.js; echo added >pad.js; ln pad.js twin.js; touch /venv/x")
    assert "node_modules" in tree.health(code=17)["error"]["message"]
    tree.orch("stop", tree.id)
    tree.up()
    assert tree.sh("ls node_modules /venv; cat node_modules/left/index.js").split() == [
        *("/venv:", "node_modules:", "gone.js", "left", "1")
    ]
    saved = [archived(receipt, f"node_modules/{name}") for name in ("left/index.js", "pad.js", "twin.js", "gone.js")]
    assert saved == [["patched\n"], ["added\n"], ["added\n"], []]

    tree.sh("find node_modules -mindepth 1 -delete")
    tree.up()
    assert tree.sh("cat node_modules/left/index.js") == "1"

    (tree.path / "shipped/gone.js").unlink()
    volumes = tree.up()["resources"]["volumes"]
    assert tree.sh("ls node_modules") == "left"
    assert len([name for name in volumes if "-outputs." in name]) == 2


def test_uploads_in_a_volume_of_the_first_release_become_data(tree):
    built(tree, DOCKERFILE, {"a": ""})
    tree.write(".gitignore", "media\n__pycache__\n")
    app = container_ids(tree.up())["app"]
    with engine() as api:
        found = api.inspect_container(app)
        owner = {name: value for name, value in found["Config"]["Labels"].items() if name.count(".") == 1}
        del owner["orch.service"]
        name = found["Name"][1:].removesuffix("app") + "outputs.0123456789ab"
        api.create_volume(name, labels=owner | {ROLE: "outputs.0123456789ab", MOUNT_POINT: "media"})
        mounted = api.create_host_config(binds=[f"{name}:/old"], network_mode="none")
        writer = api.create_container(found["Image"], ["sh", "-c", "echo photo >/old/upload"], host_config=mounted)
        api.start(writer)
        api.wait(writer)
        api.remove_container(writer)
    tree.contract(app={"volumes": ["/workspace/media"]})

    assert name not in tree.up()["resources"]["volumes"]
    assert tree.sh("cat media/upload") == "photo"


def test_edits_leave_a_bounded_number_of_images(tree, monkeypatch):
    def up(text):
        tree.write("shipped/a", f"{tree.id} {text}")
        with tree.environment() as environment:
            container = environment.up().resources.containers["app"].id
        with engine() as api:
            return api.inspect_container(container)["Image"]

    def all_stages():
        labels = ["orch.cache.kind=stage", f"orch.cache.home={os.environ['ORCH_HOME']}"]
        with engine() as api:
            return set(api.images(quiet=True, filters={"label": labels}))

    of_other_tests = all_stages()
    monkeypatch.setattr("orchestrator.lifecycle.images.retention.SPARE_EDITS", 1)
    built(
        tree, f"{DOCKERFILE.replace('slim', 'slim AS first')}FROM python:3.13-slim\nCOPY --from=first /shipped /s", {}
    )
    of_other_branch = up("other")
    git(tree.path, "switch", "-qc", f"{tree.id}-2")
    tagged = up("tagged")
    with engine() as api:
        api.tag(tagged, f"localhost/{tree.id}")
        old, spare, present = map(up, "123")
        left = set(api.images(quiet=True))
        stages = all_stages() - of_other_tests
        api.remove_image(f"localhost/{tree.id}")

    assert {of_other_branch, tagged, spare, present} <= left
    assert old not in left
    assert len(stages) == 4
