"""One life cycle on Docker and on a real cluster of two nodes, then what only a cluster has to promise.

They share a file, and so one cluster. `make test-long` adds those that are marked `long`.
"""

import base64
import json
import os
import pty
import shutil
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from support.agents import FEATURE, HAS_FEATURE, eventually, sleepers_in, task
from support.cluster import Cluster
from support.crashes import at_every_point
from support.forked_trees import ForkedTree
from support.mcp_client import connected
from support.places import KINDS, OnDocker, OnKubernetes
from support.trees import LONG, NOTES, ORCH, Tree, container_ids, remove_all_of, statuses

from orchestrator.core import concurrency

pytestmark = pytest.mark.engine
long = pytest.mark.skipif(not LONG, reason="`make test-long` runs it")

KEY = "canary-0123456789abcdef"
NO_DOCKER = {"DOCKER_HOST": "unix:///no-engine/docker.sock"}
PASS_LINES = [
    "PASS he-03 environment-ready",
    "environment=he-03-a userPathReady=true",
    "isolation=verified cleanupScope=task-only",
]


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as started:
        yield started


@pytest.fixture
def kube(cluster, monkeypatch):
    """A namespace of the test's own, in which orch has only its Role and pods must pass `baseline`."""
    place = OnKubernetes(cluster.namespace(f"test-{os.urandom(3).hex()}"))
    for name, value in place.variables.items():
        monkeypatch.setenv(name, value)
    yield place
    cluster.kubectl("delete", "namespace", place.namespace.name, "--wait=false")


@pytest.fixture(scope="module", autouse=True)
def own_home(tmp_path_factory):
    """Other files' `ls` and `gc` must not find records of a cluster that has gone."""
    home = tmp_path_factory.mktemp("cluster-home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ORCH_HOME", str(home / "orch"))
        yield home
    remove_all_of(home / "orch")


@pytest.fixture(scope="module", params=["docker", "kubernetes"])
def place(request):
    is_docker = request.param == "docker"
    chosen = OnDocker() if is_docker else OnKubernetes(request.getfixturevalue("cluster").namespace("shared"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in chosen.variables.items():
            patch.setenv(name, value)
        yield chosen


@pytest.fixture(scope="module")
def live(place, notes, own_home):
    tree = notes.branch(f"live-{os.urandom(3).hex()}")
    tree.contract(app={"passEnv": ["GRANTED"], "command": ["python", "app.py", "$(PORT)", "${GRANTED}"]})
    assert tree.up(env={"GRANTED": KEY})["isolation"] == "verified"
    yield tree
    planned = tree.json("down", tree.id, "--dry-run")["targets"]
    assert place.objects(tree)
    removed = tree.json("down", tree.id)["targets"]
    assert {each["id"] for each in removed} == {each["id"] for each in planned}
    assert not place.objects(tree)


def with_settings(tmp_path, **cluster_settings):
    path = tmp_path / "settings.json"
    usual = json.loads(Path(os.environ["ORCH_SETTINGS"]).read_text())
    path.write_text(json.dumps(usual | {"kubernetes": cluster_settings}))
    return {"ORCH_SETTINGS": str(path)}


def error_of(tree, *arguments, code, **options):
    return tree.json(*arguments, code=code, **options)["error"]


# On both


def test_a_second_up_changes_nothing(place, live):
    before = place.objects(live)
    assert container_ids(live.up()) == container_ids(live.health())
    assert place.objects(live) == before
    assert [each["status"] for each in live.json("ls") if each["environmentId"] == live.id] == ["ready"]


def test_commands_keep_their_bytes_words_and_exit_codes(live):
    data = os.urandom(3 << 20)
    pieces = []
    with live.environment() as environment:
        assert not environment.exec(["cat"], stdin=data, write=lambda _, piece: pieces.append(piece)).exit_code
        awkward = 'it\'s "quoted"\n$(id) \\ é'
        assert environment.exec(["sh", "-c", 'printf "%s|%s" "$0" "$A"', awkward], env={"A": awkward}).text == (
            f"{awkward}|{awkward}"
        )
    assert b"".join(pieces) == data
    done = live.orch("exec", "--", "sh", "-c", "tr a-z A-Z; echo oops >&2; exit 7", stdin="piped", code=7)
    assert (done.stdout, done.stderr.splitlines()[-1]) == ("PIPED", "oops")
    assert "$(PORT)" in live.sh("cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -o 'app.py [^ ]*'")

    live.orch("exec", "--timeout", "0.5", "--", "sh", "-c", "sleep 321 & sleep 321", code=124)
    assert sleepers_in(live, "sleep 321") == 0


def test_exec_has_a_terminal(live):
    ours, theirs = pty.openpty()
    script = 'test -t 0 && printf "name? " && read name && echo "hello $name in $PWD"; exit 3'
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen([ORCH, "exec", "--", "sh", "-c", script], cwd=live.path, **streams) as process:
        seen = b""
        for wanted, typed in ((b"name? ", b"you\n"), (b"in /workspace", b"")):
            while wanted not in seen:
                seen += os.read(ours, 4096)
            os.write(ours, typed)
    os.close(ours)
    os.close(theirs)
    assert (process.returncode, b"hello you" in seen) == (3, True)


def test_the_host_reaches_its_app_database_logs_and_files(live, tmp_path):
    fetch = "import os, urllib.request as r; print(r.urlopen(os.environ['APP_URL']).read())"
    assert "Sign in" in live.orch("run", "--", sys.executable, "-c", fetch).stdout
    assert live.orch("psql", "--", "-Atc", "select text from notes").stdout == "first\n"
    assert "notes is starting" in live.orch("logs").stdout
    (tmp_path / "in.txt").write_text("there and back")
    for folder in ("/workspace", "/tmp"):
        live.orch("cp", str(tmp_path / "in.txt"), f"app:{folder}/note.txt")
        live.orch("cp", f"app:{folder}/note.txt", str(tmp_path / "out.txt"))
        assert (tmp_path / "out.txt").read_text() == "there and back"
        (tmp_path / "out.txt").unlink()
        live.sh(f"rm {folder}/note.txt")
    with connected(live.path) as session:
        assert "Notes: first" in session.call("request", path="/notes")
        assert session.call("exec", command="echo $GRANTED") == "exit 0\n********\n"
        assert base64.b64decode(session.call("screenshot", path="/login").data).startswith(b"\x89PNG")


def test_an_edit_and_a_migration_arrive_and_the_rows_stay(live):
    live.add_note("mine")
    live.edit("app.py", "Sign in", "Come in")
    live.write("migrations/002_owner.sql", "alter table notes add owner text")
    live.health(code=17)
    live.up()
    with live.environment() as environment:
        assert b"Come in" in urllib.request.urlopen(environment.url()).read()
    assert live.sql("select text from notes where owner is null order by id") == ["first", "mine"]


def test_each_edit_of_a_variable_arrives(live):
    """The new container follows the old one at once, under the same name."""
    for value in ("one", "two"):
        live.contract(app={"environment": {"EDITED": value}})
        live.up()
        assert live.sh("printenv EDITED") == value


def test_a_change_by_hand_is_never_a_pass(live):
    live.sh("echo 'x = 1' > $(python -c 'import site; print(site.getsitepackages()[0])')/by_hand.py")
    assert "by_hand.py" in live.health(code=17)["error"]["message"]
    live.up()
    assert live.sh("python -c 'import by_hand' 2>/dev/null || echo gone") == "gone"


def test_data_outlives_a_stop_and_the_loss_of_its_server(place, live):
    before = live.notes()
    live.sh("echo kept > /workspace/upload.bin")
    live.orch("stop", live.id)
    assert not [name for kind, name in place.objects(live) if kind == "Pod"]
    live.up()
    place.destroy_process(live, "db")
    assert statuses(live.health(code=17))["process"] == "failed"
    live.orch("repair", live.id)
    assert (live.notes(), live.sh("cat upload.bin")) == (before, "kept")


def test_checkpoint_and_restore(live):
    before = live.notes()
    live.orch("checkpoint", "saved")
    live.add_note("later")
    live.orch("restore", "saved")
    assert live.notes() == before


@long
def test_reset_a_fork_and_a_scratch_database(place, live):
    live.add_note("inherited")
    live.commit()
    before = live.notes()
    fork = Tree(live.path.parent / f"wt-{live.id}-fork", f"{live.id}-fork")
    live.orch("new", fork.id, "--from", live.id, env={"GRANTED": KEY})
    live.orch("exec", "--scratch-db", "--", "python", "-c", "import pg; pg.query('delete from notes')")
    assert live.notes() == before
    live.orch("reset", live.id)
    assert (live.notes(), fork.notes()) == (["first"], before)
    fork.orch("down", fork.id)
    assert not place.objects(fork)


@long
def test_the_pytest_plugin(live):
    live.write(
        "test_it.py", "def test(orch_db):\n    assert orch_db.execute('select count(*) from notes').fetchone() == (1,)"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_it.py"]
    done = subprocess.run(command, cwd=live.path, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout


# On a cluster alone


def test_release_desk_is_ready_and_passes_the_drill(kube, tmp_path):
    Tree(tmp_path, "").orch("init", "--example", "release-desk", "desk")
    desk = Tree(tmp_path / "desk", "he-03-a")
    assert desk.orch("up", desk.id).stdout.splitlines()[-3:] == PASS_LINES
    assert statuses(desk.health())["browser"] == "passed"
    desk.orch("down", desk.id)
    assert desk.json("drill")["status"] == "passed"
    assert [each["metadata"]["name"] for each in kube.namespace.items(KINDS)] == ["kube-root-ca.crt"]


def test_a_client_with_no_docker_and_what_its_pods_show(kube, branch, tmp_path):
    """It is another machine too, with none of the first one's records."""
    first, tree = branch(), branch()
    for each in (first, tree):
        each.contract(app={"passEnv": ["GRANTED"], "command": ["python", "app.py", "${GRANTED}"], "mem_limit": "200m"})
    first.up(env={"GRANTED": KEY})
    elsewhere = NO_DOCKER | {"ORCH_HOME": str(tmp_path / "home"), "GRANTED": KEY}
    assert tree.up(env=elsewhere)["reused"] == {"cluster": True, "migrate": True, "seed": False}  # It has a secret.
    password = tree.orch("exec", "--", "printenv", "PGPASSWORD", env=elsewhere).stdout.strip()

    public = json.dumps([kube.namespace.items(KINDS.replace("secrets,", "")), kube.namespace.requests()])
    assert KEY not in public and password not in public
    resources = kube.pod(tree, "app")["spec"]["containers"][0]["resources"]
    assert resources["limits"]["memory"] == resources["requests"]["memory"] == str(200 << 20)

    tree.contract(app={"ulimits": {"nofile": 100}})
    assert "`ulimits` of app" in error_of(tree, "up", tree.id, code=2, env=elsewhere)["message"]


def test_a_step_is_sealed_and_a_cluster_that_enforces_nothing_is_no_pass(kube, cluster, tree, tmp_path):
    """The step tries the environment's own app, which is not on its network."""
    tree.up()
    app = kube.pod(tree, "app")["status"]["podIP"]
    knock = f"import socket; socket.create_connection(('{app}', 8000), 1)"
    tree.contract(migrate={"run": f'python manage.py migrate && ! python -c "{knock}" 2>&-', "snapshot": False})
    tree.orch("migrate", tree.id)

    cluster.enforce_policies(False)
    try:
        error = tree.health(code=17)["error"]
        assert (error["code"], "does not enforce" in error["message"]) == ("isolation-failed", True)
        assert error_of(tree, "migrate", tree.id, code=17)["phase"] == "prepare-fixture"
        accepted = tree.orch("health", tree.id, env=with_settings(tmp_path, acceptUnenforcedPolicies=True))
        assert accepted.stdout.splitlines()[-1] == "isolation=unenforced cleanupScope=task-only"
    finally:
        cluster.enforce_policies(True)


def test_of_two_machines_one_gets_an_id_and_any_collects_it_when_its_time_is_up(kube, tmp_path):
    clones = [Tree(Tree.repository(tmp_path / name).path, "contested") for name in ("one", "two")]
    homes = {clone.path: {"ORCH_HOME": f"{clone.path}-home", "ORCH_LIFETIME": "1s"} for clone in clones}
    try:
        results = concurrency.each(lambda clone: clone.up(env=homes[clone.path], code=None), clones)
        assert sorted((each["error"] or {}).get("code", "") for each in results) == ["", "ownership-conflict"]
        Tree(tmp_path, "").orch("gc", env=NO_DOCKER | {"ORCH_HOME": str(tmp_path / "third")})
        assert not kube.objects(clones[0])
    finally:
        for home in homes.values():
            remove_all_of(home["ORCH_HOME"])


@pytest.mark.parametrize("command", ["up", "down"])
def test_a_killed_command_leaks_nothing_and_spares_look_alikes(kube, tree, command):
    tree = ForkedTree(tree.path, tree.id)
    tree.up()
    for each in kube.namespace.items("secrets,configmaps,networkpolicies", f"--selector=orch.environment={tree.id}"):
        kept = {key: each["metadata"][key] for key in ("labels", "annotations")}
        copy = each | {"metadata": {"name": f"{each['metadata']['name']}-2", **kept}}
        kube.namespace.kubectl("create", "--validate=false", "--filename=-", input=json.dumps(copy))
    look_alikes = {pair for pair in kube.objects(tree) if pair[1].endswith("-2")}
    tree.orch("down", tree.id)

    def recover():
        if LONG and command == "up":
            tree.up()
            assert tree.notes() == ["first"]
        tree.orch("down", tree.id, code=None)
        assert kube.objects(tree) == look_alikes

    prepare = tree.up if command == "down" else lambda: None
    at_every_point(tree, [command, tree.id], prepare=prepare, recover=recover, finely=False, sample=2)


def allow_pods(cluster, kube, count):
    metadata = {"name": "pods", "namespace": kube.namespace.name}
    spec = {"hard": {"pods": count}}
    cluster.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})


def test_a_full_quota_is_a_clear_error(kube, cluster, tree):
    allow_pods(cluster, kube, 0)
    assert "quota" in error_of(tree, "up", tree.id, code=21)["message"]
    tree.orch("down", tree.id)
    assert not kube.objects(tree)


@long
def test_a_task_waits_its_turn(kube, cluster, tmp_path):
    allow_pods(cluster, kube, 4)  # Too few for the task's environment and its judge's at once.
    assert task(Tree.repository(tmp_path / "notes"), "patient", FEATURE, code=0)["status"] == "done"
    assert not kube.namespace.items("pods")


@long
def test_a_pod_that_fits_nowhere_is_a_clear_error(kube, tree, tmp_path):
    tree.contract(app={"cpus": 64})
    error = error_of(tree, "up", tree.id, code=21, env=with_settings(tmp_path, scheduleSeconds=3))
    assert "Insufficient cpu" in error["message"]


@long
def test_tasks_side_by_side_and_a_judge(kube, tmp_path):
    repository = Tree.repository(tmp_path / "notes")
    tasks = [{"id": name, "run": FEATURE, "verify": HAS_FEATURE} for name in ("one", "two")]
    (tmp_path / "tasks.yml").write_text(yaml.safe_dump(tasks))
    repository.orch("task", "--file", str(tmp_path / "tasks.yml"), "--jobs", "2")
    repository.orch("judge", "agent/one", "--verify", HAS_FEATURE)
    assert not kube.namespace.items("pods")


@long
def test_a_compose_project_with_a_queue_a_worker_and_a_build(kube, tmp_path):
    for folder in (NOTES, Path(__file__).parents[1] / "projects" / "queued_notes"):
        shutil.copytree(folder, tmp_path / "source", dirs_exist_ok=True)
    tree = Tree.repository(tmp_path / "queued", tmp_path / "source")
    tree.contract(migrate={"run": "python manage.py migrate"})  # Its snapshot is built beside a spare queue.
    assert statuses(tree.up())["queue"] == "passed"
    tree.orch("exec", "-s", "queue", "--", "redis-cli", "set", "job", "waiting")
    tree.orch("checkpoint", "saved")
    tree.orch("exec", "-s", "queue", "--", "redis-cli", "del", "job")
    tree.orch("restore", "saved")
    assert tree.orch("exec", "-s", "queue", "--", "redis-cli", "get", "job").stdout == "waiting\n"
    tree.orch("down", tree.id)
    assert not kube.objects(tree)


@long
@pytest.mark.parametrize(
    ("storage", "loss", "refusal"),
    [("standard", "kill", None), ("standard", "cut_off", "still using the data"), ("local", "kill", "on a node that")],
)
def test_a_lost_node(request, monkeypatch, tree, branch, tmp_path, storage, loss, refusal):
    """On a cluster of its own, since a node with many dead pods takes minutes to come back."""
    stack = ExitStack()
    request.addfinalizer(stack.close)
    cluster = stack.enter_context(Cluster())
    kube = OnKubernetes(cluster.namespace("losses"))
    for name, value in kube.variables.items():
        monkeypatch.setenv(name, value)
    chosen = with_settings(tmp_path, storageClass=storage, scheduleSeconds=5)
    tree.up(env=chosen)
    tree.add_note("mine")
    node = cluster.nodes[kube.pod(tree, "db")["spec"]["nodeName"]]
    (other,) = cluster.nodes.keys() - {node.name}
    cluster.kubectl("cordon", other)
    doomed = branch()
    doomed.up(env=chosen)
    cluster.kubectl("uncordon", other)
    getattr(node, loss)()
    try:
        node.wait_until_lost()
        eventually(lambda: {"type": "Ready", "status": "False"}.items() <= ready(kube.pod(tree, "db")).items())
        assert "is lost" in tree.health(code=17)["error"]["message"]
        result = tree.json("repair", tree.id, code=17 if refusal else 0, env=chosen)
        assert not refusal or refusal in result["error"]["message"]
        doomed.orch("down", doomed.id)
        assert not kube.objects(doomed)
    finally:
        node.bring_back()
    eventually(lambda: not tree.orch("repair", tree.id, code=None, env=chosen).returncode)
    assert tree.notes() == ["first", "mine"]


def ready(pod):
    return next(each for each in pod["status"]["conditions"] if each["type"] == "Ready")
