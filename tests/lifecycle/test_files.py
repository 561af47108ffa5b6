"""The worktree's files in containers: mounted on an ordinary branch, copied on a protected one."""

import hashlib
import json
import shutil
from contextlib import closing
from pathlib import Path

from support.file_server import file_server
from support.trees import Tree, git, image

from orchestrator import Environment
from orchestrator.git.packing import Packer
from orchestrator.lifecycle.volumes import volume_files


def archived(receipt, name):
    state = Path(receipt["resources"]["paths"]["state"])
    return [path.read_text() for path in sorted((state.parents[1] / "archive" / state.name).glob(f"*/files/{name}"))]


def test_files_made_in_a_copy_survive_a_refresh_and_down(tree):
    tree.contract(protectedBranches=[tree.id[:5] + "*"])
    tree.write("old/gone.py", "")
    tree.write(".env", "SECRET=ignored")
    receipt = tree.up()
    assert receipt["worktree"]["mode"] == "copy"
    assert any("copy" in note for note in receipt["notes"])
    before = git(tree.path, "status", "--porcelain")
    tree.sh("test ! -e .env && echo made > made.txt && echo '# changed' >> pg.py")
    assert git(tree.path, "status", "--porcelain") == before

    shutil.rmtree(tree.path / "old")
    tree.write("new.py", "new")
    tree.health(code=17)
    assert any("made.txt, pg.py" in note for note in tree.up()["notes"])
    assert tree.sh("test ! -e old && cat made.txt new.py && grep -c changed pg.py || :") == "made\nnew0"
    assert archived(receipt, "pg.py")[0].endswith("# changed\n")
    assert archived(receipt, "made.txt") == []

    tree.sh("echo '# changed' >> pg.py; mkdir taken; echo inside > taken/file")
    tree.write("taken", "by the worktree")
    tree.up()
    assert archived(receipt, "taken/file") == ["inside\n"]
    state = Path(receipt["resources"]["paths"]["state"])
    copies = list((state.parents[1] / "archive" / state.name).glob("*/files/pg.py"))
    assert len(copies) == 2 and copies[0].samefile(copies[1])

    tree.sh("echo 'import pad' >> app.py; touch pad.py")
    assert "app.py, pad.py" in tree.health(code=17)["error"]["message"]
    tree.up()
    assert tree.sh("test ! -e pad.py && grep -c 'import pad' app.py || :") == "0"
    assert archived(receipt, "pad.py") == [""]
    tree.health()

    tree.sh("echo later > later.txt")
    shutil.rmtree(receipt["resources"]["paths"]["state"])
    assert tree.json("down", tree.id)["saved"] == ["later.txt", "made.txt"]
    assert archived(receipt, "later.txt") == ["later\n"]
    assert not tree.objects()


def test_a_large_copy_is_refreshed_without_being_read_and_loses_nothing(tree, monkeypatch):
    tree.contract(protectedBranches=[tree.id[:5] + "*"])
    for number in range(2000):
        tree.write(f"many/{number}.txt", "given")
    tree.commit()
    receipt = tree.up()
    script = "cp -p many/1.txt /tmp/time; echo mine >many/1.txt; touch -r /tmp/time many/1.txt; rm many/2.txt"
    done = tree.orch("exec", "--", "sh", "-c", f"{script}; echo made >made.txt; echo inside >taken.txt")
    assert "edits stay there" in done.stderr

    tree.write("many/3.txt", "edited")
    tree.write("taken.txt", "outside")
    (tree.path / "many/4.txt").unlink()
    monkeypatch.delattr(volume_files, "walk")
    with tree.environment() as environment:
        assert any("made.txt, many/1.txt, taken.txt" in note for note in environment.up().notes)
    assert tree.sh("cat many/[1-4].txt taken.txt made.txt") == "givengiveneditedoutsidemade"
    assert archived(receipt, "many/1.txt") + archived(receipt, "taken.txt") == ["mine\n", "inside\n"]


def test_a_copy_that_was_cut_short_keeps_no_file_that_has_since_been_deleted(tree, monkeypatch):
    tree.contract(protectedBranches=[tree.id[:5] + "*"])
    tree.up()
    doomed = [tree.path / name for name in ("a.txt", "b.txt")]
    for path in doomed:
        path.write_text("large enough to reach the engine" * 100_000)
    pack = Packer.file

    def pack_then_delete(packer, file, target, rest):
        pack(packer, file, target, rest)
        if file in doomed and target == volume_files.ROOT:
            for path in doomed:
                path.unlink()

    monkeypatch.setattr(Packer, "file", pack_then_delete)
    with closing(Environment(tree.id, folder=tree.path)) as environment:
        environment.up()
    assert not any(path.exists() for path in doomed)
    assert tree.sh("ls ?.txt 2>/dev/null || :") == ""


def test_a_protected_branch_backs_several_and_an_ordinary_one_only_one(tree):
    tree.up()
    second = Tree(tree.path, f"{tree.id}-2")
    assert second.up(code=4)["error"]["repair"].startswith(f"Run `orch new {second.id}`")
    assert not second.objects()

    tree.contract(protectedBranches=[tree.id])
    tree.orch("exec", "--", "true", code=125)
    assert tree.up()["worktree"]["mode"] == second.up()["worktree"]["mode"] == "copy"
    assert "several environments" in tree.json("health", code=2)["error"]["message"]
    second.orch("down", second.id)

    tree.sh("echo made > made.txt")
    tree.contract(protectedBranches=None)
    receipt = tree.up()
    assert receipt["worktree"]["mode"] == "mount"
    assert archived(receipt, "made.txt") == ["made\n"]

    tree.contract(protectedBranches=[tree.id])
    tree.up()
    assert tree.sh("cat made.txt && rm made.txt") == "made"
    tree.contract(protectedBranches=None)
    assert not [name for name in tree.up()["resources"]["volumes"] if name.endswith("-workspace")]


def test_git_can_be_read_but_not_changed_and_its_config_stays_out(tree):
    if image("python:3.13-slim") == "python:3.13-slim":  # Unlike its stand-in, the official image has no git.
        tree.contract(app={"image": "python:3.13"})
        tree.commit()
    git(tree.path, "config", f"branch.{tree.id}.description", "canary-token")
    tree.up()
    git(tree.path, "config", f"branch.{tree.id}.description", "canary-token, in a file that git has replaced")
    tree.write("edit.txt", "at once")
    assert tree.sh("cat edit.txt; git status --porcelain") == "at once?? edit.txt"
    tree.commit("From the host")
    git(tree.path, "pack-refs", "--all")
    assert tree.sh("git log -1 --format=%s; git status --porcelain") == "From the host"
    refs = git(tree.path, "for-each-ref")
    for attempt in (
        "git branch evil",
        "git -c user.name=x -c user.email=x commit --allow-empty -m x",
        "echo > .git",
        "rm .git",
    ):
        tree.sh(f"! ({attempt})")
    tree.sh("! grep -rs canary-token /orch .git")
    assert git(tree.path, "for-each-ref") == refs


def test_outputs_and_downloads_are_the_containers_own(tree):
    tree.write(".venv/hosts", "the host's")
    with file_server() as server:
        server.files["/r.csv"] = b"north"
        tree.contract(
            downloads=[{"url": f"{server.url}/r.csv", "sha256": hashlib.sha256(b"north").hexdigest(), "as": "r.csv"}],
            install={
                "run": "mkdir .venv node_modules && cp /downloads/r.csv .venv/"
                " && : $STRIPE_TEST_KEY $APP_URL && env > node_modules/seen",
                "inputs": ["seed.sql"],
                "outputs": [".venv", "node_modules"],
            },
            app={"passEnv": ["STRIPE_TEST_KEY"]},
            migrate={"snapshot": False},
        )
        receipt = tree.up(env={"STRIPE_TEST_KEY": "canary-key"})
    assert tree.sh("touch .venv/mine; ls .venv; cat .venv/r.csv") == "mine\nr.csv\nnorth"
    seen = tree.sh("cat node_modules/seen")
    assert "STRIPE_TEST_KEY=orch-placeholder" in seen
    assert tree.id not in seen
    assert [path.name for path in (tree.path / ".venv").iterdir()] == ["hosts"]
    assert len([name for name in receipt["resources"]["volumes"] if "-outputs." in name]) == 2

    result = tree.json("down", tree.id)
    assert not tree.objects()
    assert not (tree.path / "node_modules").exists()
    assert (tree.path / ".venv/hosts").exists()
    final = json.loads((Path(result["archive"]) / "receipt.json").read_text())
    assert (final["status"], final["cleanup"]["status"]) == ("removed", "done")
    assert {target["result"] for target in final["cleanup"]["targets"]} == {"removed"}
    assert all((Path(result["archive"]) / "logs" / f"{each['evidenceId']}.log").exists() for each in final["checks"])
    assert not any(Path(path).exists() for path in receipt["resources"]["paths"].values())
