from contextlib import closing
from dataclasses import replace

import pytest
from support.observer import observer

from orchestrator.runtime.docker import failures
from orchestrator.runtime.docker.engine import Engine
from orchestrator.runtime.specs import ContainerSpec, Mount

TOOLBOX = ContainerSpec("toolbox:1", command=["sleep", "600"], network="bridge", stop_signal="KILL")


@pytest.fixture
def engine(connection):
    """Removes the containers and networks that the test makes."""
    engine = Engine(connection.endpoint)
    with closing(engine.connection):
        before = {kind: {each.id for each in engine.search(kind)} for kind in ("container", "network")}
        yield engine
        for kind, kept in before.items():
            for made in {each.id for each in engine.search(kind)} - kept:
                engine.remove(kind, made)


def publishing(port):
    return replace(TOOLBOX, ports={80: port}, address="0.0.0.0")


def test_a_name_or_a_subnet_that_is_taken(engine):
    engine.create_container("overlaps", TOOLBOX)
    with pytest.raises(failures.NameInUse, match=r"^The engine could not create overlaps: Conflict"):
        engine.create_container("overlaps", TOOLBOX)
    engine.create_network("first", "10.9.0.0/28", {}, sealed=False)
    with pytest.raises(failures.NameInUse):
        engine.create_network("first", "10.9.1.0/28", {}, sealed=False)
    with pytest.raises(failures.SubnetOverlap):
        engine.create_network("second", "10.9.0.0/24", {}, sealed=False)


def test_a_port_that_a_container_or_another_program_has(engine):
    engine.start(engine.create_container("holder", publishing(20080)))
    with pytest.raises(failures.PortInUse) as caught:
        engine.start(engine.create_container("second", publishing(20080)))
    assert caught.value.port == 20080
    with pytest.raises(failures.PortInUse) as caught:
        engine.start(engine.create_container("third", publishing(2375)))
    assert caught.value.port == 2375


def test_a_program_or_a_mount_that_is_not_there(engine):
    with pytest.raises(failures.ExecutableNotFound):
        engine.start(engine.create_container("lost", replace(TOOLBOX, command=["mount"])))
    bind = Mount("/no/such/folder", "/files", "bind")
    with pytest.raises(failures.MountRefused):
        engine.create_container("bound", replace(TOOLBOX, mounts=[bind]))
    observer(engine.connection).create_volume(
        "broken", "local", {"type": "overlay", "device": "overlay", "o": "lowerdir=/no/such/folder"}
    )
    layered = engine.create_container("layered", replace(TOOLBOX, mounts=[Mount("broken", "/files")]))
    with pytest.raises(failures.MountRefused):
        engine.start(layered)
    with pytest.raises(failures.MountRefused):
        engine.stat(layered, "/files/a")


@pytest.mark.parametrize(
    "words",
    [
        "failed to bind host port for 127.0.0.1:20080:10.213.0.2:80/tcp: address already in use",
        "Ports are not available: exposing port TCP 127.0.0.1:20080 -> 0.0.0.0:0: listen tcp 127.0.0.1:20080: bind",
    ],
)
def test_the_port_in_the_words_of_other_engines(words):
    assert failures.refusal("start a container", words).port == 20080


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("removal of container 4f1c is already in progress", failures.RemovalInProgress),
        ("Mounts denied: The path /work is not shared from the host", failures.MountRefused),
        ("cannot stop orch-fix-mount-overlaps-app: the amount of /mount/data is wrong", failures.Refusal),
    ],
)
def test_the_engines_words_choose_the_type_and_a_users_names_do_not(words, kind):
    assert type(failures.refusal("act", words)) is kind
