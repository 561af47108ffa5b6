import io
import os
import shutil
import time
from contextlib import closing

import pytest
from support.projects import repository
from support.trees import Tree, engine, labelled, prune

from orchestrator.core import cache, locks
from orchestrator.core.state import StateFolder
from orchestrator.git.packing import tar_of
from orchestrator.git.worktree import Worktree
from orchestrator.runtime.cached_images import CachedImage
from orchestrator.runtime.docker.endpoint import Endpoint
from orchestrator.runtime.docker.engine import Engine
from orchestrator.runtime.docker.images import import_image
from orchestrator.runtime.labels import CacheEntry
from orchestrator.runtime.specs import ContainerSpec
from orchestrator.upkeep.gc import collect

pytestmark = pytest.mark.engine


@pytest.fixture
def clone(tmp_path):
    return Worktree.at(repository(tmp_path / "clone", {}))


@pytest.fixture
def cached(home, clone):
    """Makes tiny cached images, on which a commit takes no time."""
    with closing((client := Engine(Endpoint.current())).connection):

        def make(kind, parent=None):
            entry = CachedImage(client, CacheEntry.named(clone.repository, str(clone.common_dir), kind, "1"))
            with tar_of({f"/{kind}": os.urandom(1000)}) as tar:
                if parent:
                    container = client.create_container("", ContainerSpec(parent, command=["none"]))
                    client.put(container, "/", tar)
                    entry.save(container)
                    client.remove("container", container)
                else:
                    labels = [f'LABEL {name}="{value}"' for name, value in entry.entry.labels().items()]
                    import_image(client.connection, tar.read(), entry.tag, labels)
            return entry.find().id

        yield make


def images_of(home):
    with engine() as api:
        return {each["Id"] for each in api.images(all=True, filters={"label": f"orch.cache.home={home}"})}


def age(path, days):
    for each in [*path.rglob("*"), path]:
        os.utime(each, (time.time() - days * 86400,) * 2)


def test_a_projects_snapshots_stay_while_its_data_does_and_go_with_its_last_worktree(home, tmp_path):
    def snapshots():
        return {name for _, name in labelled(f"orch.cache.home={home}")}

    project = Tree.repository(tmp_path / "notes")
    project.up()
    project.add_note("mine")
    project.up("--no-cache")
    made = snapshots()
    prune(project)
    project.orch("gc")
    assert project.up()["status"] == "ready"
    assert project.notes() == ["first", "mine"]
    assert set() < (needed := snapshots()) < made

    shutil.rmtree(project.path)
    outside = Tree(tmp_path, "")
    plan = outside.json("gc", "--missing", "--dry-run")
    assert {item["name"] for item in plan["items"] if item["kind"] == "snapshot"} == needed == snapshots()
    outside.json("gc", "--missing")
    assert not snapshots()
    assert not images_of(home)


def test_children_go_before_parents_and_older_than_spares_recent_use(home, cached):
    parent = cached("cluster")
    child = cached("migrate", parent)
    replaced = cached("seed", child)
    newest = cached("seed", child)
    assert [item.targets[0].id for item in collect(older_than=1).items] == [replaced]

    for mark in home.glob("cache/used/*-[cm]*"):
        age(mark, 2)
    collect(older_than=1)
    assert images_of(home) == {parent, child, newest}

    result = collect()
    assert [(item.targets[0].id, item.bytes) for item in result.items] == [
        (each, 1000) for each in (newest, child, parent)
    ]
    assert not images_of(home)


def test_a_deleted_clones_images_go_however_recent(home, clone, cached):
    cached("cluster")
    shutil.rmtree(clone.path)
    collect(older_than=1)
    assert not images_of(home)


def test_what_the_user_tagged_built_on_or_runs_is_theirs(home, cached):
    tagged, renamed, built_on, committed_on, run, unused = map(cached, "abcdef")
    name = f"localhost/mine-{os.urandom(4).hex()}"
    with engine() as api:
        api.tag(tagged, name, "tagged")
        (ours,) = api.inspect_image(renamed)["RepoTags"]
        api.tag(renamed, name, "renamed")
        api.remove_image(ours)
        list(api.build(fileobj=io.BytesIO(f"FROM {built_on}\nENV A=1\nENV B=2".encode()), tag=f"{name}:built", rm=True))
        container = api.create_container(committed_on, "none")["Id"]
        api.commit(container)
        api.remove_container(container)
        container = api.create_container(run, "none")["Id"]
        before = images_of(home)
        try:
            collect()
        finally:
            api.remove_container(container)
    assert images_of(home) == before - {unused}


def test_nothing_is_pulled_from_under_a_command_at_work(home, clone, cached):
    found = cached("cluster")
    (download := cache.folder("downloads") / "file").write_text("old")
    age(download, 40)
    (folder := StateFolder("starting", clone.repository)).create()
    with locks.held(folder.lock_name):
        assert {item.result for item in collect().items} == {"kept"}
    assert images_of(home) == {found}
    assert download.exists()


def test_files_go_after_thirty_days_or_as_asked(home, tmp_path):
    def write(name, days):
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("12345")
        age(path.parent if name.count("/") > 2 else path, days)
        return path

    patterns = [
        "archive/a-0123456789/{}/receipt.json",
        "archive/{}-0123456789/1/receipt.json",
        "crashes/{}",
        "locks/{}",
    ]
    patterns += ["cache/downloads/{}", "cache/wheels/{}/a.whl", "cache/verdicts/{}", "cache/used/{}"]
    patterns += ["cache/schemas/{}"]
    old, young = ([write(each.format(name), days) for each in patterns] for name, days in (("old", 31), ("young", 29)))
    old.append(write("tasks/old-0123456789/state.json", 31))
    age(old[-1].parent, 31)
    foreign = write("archive/my-notes/1/todo", 99)
    os.utime(read_lately := write("cache/downloads/read", 99), (time.time(), 0))
    (old[0].parent / "link").symlink_to(outside := repository(tmp_path / "outside", {"work": "mine"}))
    os.utime(old[0].parent / "link", (0, 0), follow_symlinks=False)
    os.utime(old[0].parent, (0, 0))

    assert len(collect(dry_run=True).items) == len(old)
    assert all(path.exists() for path in old)
    collect()
    assert not any(path.exists() for path in (*old, home / "archive/old-0123456789"))
    assert all(path.exists() for path in (*young, read_lately))

    with locks.held("in use"):
        collect(older_than=0)
        assert locks.is_held("in use")
    assert not any(path.exists() for path in young)
    assert foreign.exists()
    assert (outside / "work").exists()


def test_files_saved_from_a_container_go_only_when_an_age_is_given(home):
    saved = home / "archive/a-0123456789/1/workspace/upload.png"
    saved.parent.mkdir(parents=True)
    saved.write_text("the only copy")
    age(home / "archive", 400)
    collect()
    assert saved.exists()
    collect(older_than=365)
    assert not saved.exists()


@pytest.mark.parametrize("days", ["-1", "nan"])
def test_a_bad_age_is_refused(home, tmp_path, days):
    assert Tree(tmp_path, "").json("gc", "--older-than", days, code=2)["error"]["code"] == "usage"
