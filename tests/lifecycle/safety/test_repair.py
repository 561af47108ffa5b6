"""`repair` rebuilds the broken layer alone, and `stop` only pauses. The data outlives both."""

import os

import pytest
from support.strangers import name_for, state_folder
from support.trees import container_ids, engine, git, remove_labelled, statuses

BROWSER = {
    "name": "browser",
    "browser": [{"goto": "/login"}, {"fill": {"password": "fixture"}}, {"click": "Sign in"}, {"see": "first"}],
}


@pytest.fixture(scope="module")
def shared(primary):
    tree = primary.branch(f"repair-{os.urandom(3).hex()}")
    tree.up()
    tree.add_note("mine")
    yield tree
    remove_labelled(f"orch.environment={tree.id}")


@pytest.fixture
def live(shared):
    if [each["status"] for each in shared.json("ls") if each["environmentId"] == shared.id] != ["ready"]:
        shared.up()
    yield shared
    assert shared.notes() == ["first", "mine"]


def layers(tree):
    """Each part, with what tells it from one made or started again."""
    with engine() as api:
        found = {role: api.inspect_container(name_for(tree, role)) for role in ("app", "db")}
        made = {role: each["Id"] for role, each in found.items()} | {
            "network": api.inspect_network(name_for(tree))["Id"]
        }
    return made | {f"{role} process": each["State"]["StartedAt"] for role, each in found.items()}


def redone_by_repair(tree, words, before):
    receipt = tree.json("repair", tree.id)
    assert words in receipt["notes"][0]
    assert set(statuses(receipt).values()) == {"passed"}
    return {name for name, now in layers(tree).items() if now != before[name]}


def hang_app(api, tree):
    find = "for p in /proc/[0-9]*; do case $(cat $p/comm) in python*) kill -STOP ${p#/proc/};; esac; done"
    tree.sh(find)


def hang_app_and_stop_database(api, tree):
    hang_app(api, tree)
    api.stop(name_for(tree, "db"))


def remove_network(api, tree):
    for role in ("app", "db"):
        api.disconnect_container_from_network(name_for(tree, role), name_for(tree), force=True)
    api.remove_network(name_for(tree))


def on(role, action, **options):
    return lambda api, tree: getattr(api, action)(name_for(tree, role), **options)


FAULTS = {
    "No layer is broken": (lambda *_: None, set()),
    "app is exited": (on("app", "kill"), {"app process"}),
    "app is missing": (on("app", "remove_container", force=True), {"app", "app process"}),
    "app runs but does not answer": (hang_app, {"app process"}),
    "db is exited.": (on("db", "kill"), {"db process"}),
    "db is paused": (on("db", "pause"), set()),
    "db is exited; app runs but does not answer": (hang_app_and_stop_database, {"app process", "db process"}),
    "the network is missing.": (remove_network, {"network", "app process", "db process"}),
}


@pytest.mark.parametrize("words", FAULTS)
def test_only_the_broken_layer_is_redone(live, words):
    (cause, expected), before = FAULTS[words], layers(live)
    with engine() as api:
        cause(api, live)
    assert redone_by_repair(live, words, before) == expected


def test_a_corrupt_browser_profile(live, request):
    request.addfinalizer(lambda: git(live.path, "restore", "orch.yml"))
    live.contract(verify=[BROWSER])
    before, profile = layers(live), state_folder(live) / "browser"
    (profile / "Local State").write_text("{ not json")
    assert "orch repair" in live.health(code=17)["error"]["message"]
    assert redone_by_repair(live, "browser profile is corrupt", before) == set()


def test_stop_then_up_keeps_containers_ports_and_data(live):
    before = live.health()
    with engine() as api:
        api.pause(name_for(live, "app"))
        assert live.json("stop", live.id)["stopped"] == ["app", "db"]
        assert not any(api.inspect_container(each)["State"]["Running"] for each in container_ids(before).values())
    assert live.json("stop", live.id)["stopped"] == []
    assert live.health(code=17)["userPathReady"] is False
    after = live.up()
    assert (container_ids(after), after["resources"]["urls"]) == (container_ids(before), before["resources"]["urls"])


@pytest.mark.parametrize("command", ["repair", "stop"])
def test_neither_makes_an_environment(tree, command):
    assert tree.json(command, tree.id, code=2)["error"]["code"] == "not-found"
    assert tree.objects() == {}
