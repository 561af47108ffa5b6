"""The diff and the schema changes, from a real clone and a record that is written by hand."""

import pytest
from support.trees import Tree, git

from orchestrator.core import locks, state
from orchestrator.core.judgement import Execution, Judgement, running_lock
from orchestrator.core.masking import Masker
from orchestrator.core.receipt import Checkout, Receipt, Result
from orchestrator.core.state import StateFolder
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.data import catalogs
from orchestrator.report import diff, evidence, formats, model

SECRET = "sk-4f9a81c07be2d653"


class Branch:
    def __init__(self, tmp_path):
        self.main = Tree.repository(tmp_path / "clone")
        self.tree = self.main.branch("work")
        self.worktree = Worktree.at(self.tree.path)
        self.folder = StateFolder("work", self.worktree.repository)
        self.folder.create()
        self.remember(path=str(self.tree.path), git_dir=str(self.worktree.common_dir))
        self.remember(engine={"url": f"unix://{tmp_path}/off.sock"})
        self.verify(self.tree)

    def remember(self, **values):
        with self.folder.updating() as record:
            vars(record).update(values)

    def verify(self, tree, schema=None, *, dirty=False):
        receipt = Receipt.blank("work")
        receipt.checks = [Result("login", "passed")]
        receipt.worktree = Checkout(str(tree.path), tree.id, git(tree.path, "rev-parse", "HEAD"), "mount", dirty)
        if schema:
            catalogs.keep(schema, ["migrations/001_notes.sql"], self.folder.repository, receipt, Masker())
        if tree is self.tree:
            state.write_json(self.folder.receipt, receipt.to_json())

    def judge(self, **values):
        state.write_json(self.folder.path / "judgement.json", Judgement("work", "work", **values).to_json())

    def report(self, **options):
        return model.read(evidence.latest(self.folder), self.main.path, **options)

    def files(self, **options):
        return {each.path: each.patch or each.left_out for each in self.report(**options).changes.files}

    def rendered(self):
        return "".join(formats.render(self.report(), form) for form in ("html", "markdown", "junit"))


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_HOME", str(tmp_path / "orch"))
    return Branch(tmp_path)


def test_each_file_has_its_own_patch_or_a_reason(work):
    tree = work.tree
    for setting in ("diff.noprefix", "color.ui", "diff.suppressBlankEmpty"):
        git(tree.path, "config", setting, "always" if setting == "color.ui" else "true")
    git(tree.path, "config", "diff.external", "false")
    tree.write("a [x]\t*é.txt", "diff --git a/x b/x\r\nindex 1\n\x1b]0;x\x07\n")
    (tree.path / "manage.py").chmod(0o755)
    (tree.path / "pg.py").unlink()
    (tree.path / "pg.py").symlink_to("app.py")
    (tree.path / "seed.sql").unlink()
    tree.write("seed.sql/long.sql", "line\n" * (diff.FILE_LINES + 1))
    tree.write("picture.png", "\0")
    tree.write("prod.env", "NAME=never-shown")
    tree.write("wide.js", "x" * (diff.FILE_CHARACTERS + 1))
    tree.write("z.txt", "last\n")
    tree.commit()

    files = work.files()
    added = "new file mode 100644\n@@ -0,0 +1,3 @@\n+diff --git a/x b/x\n+index 1\n+\\x1b]0;x\\x07"
    assert files["a [x]\t*é.txt"] == added
    assert files["manage.py"] == "old mode 100644\nnew mode 100755"
    assert "-import " in files["pg.py"] and "+app.py" in files["pg.py"]
    assert "-insert into notes" in files["seed.sql"] and files["z.txt"].endswith("\n+last")
    assert files["seed.sql/long.sql"] == files["wide.js"] == "it is too long"
    assert ("binary" in files["picture.png"], files["prod.env"]) == (True, "it may hold secrets")
    assert "+last" in work.rendered() and "never-shown" not in work.rendered()


def test_edits_are_shown_on_request_and_git_is_left_as_it_was(work):
    tree = work.tree
    tree.write("new.txt", "untracked\n")
    tree.write(".env", "IGNORED=1")
    (tree.path / "seed.sql").unlink()
    (tree.path / "app.py").touch()
    index = (work.worktree.git_dir / "index").read_bytes()
    files = work.files(with_edits=True)
    assert (sorted(files), work.files()) == (["new.txt", "seed.sql"], {})
    assert files["new.txt"].endswith("+untracked")
    assert (work.worktree.git_dir / "index").read_bytes() == index


def test_a_committed_secret_is_masked_or_the_diff_is_left_out(work, monkeypatch):
    work.tree.write("settings.py", f"key = '{SECRET}'\n")
    work.tree.commit(f"Use {SECRET}")
    work.remember(passed_secrets=["BILLING"])
    assert "BILLING" in work.report().changes.withheld and SECRET not in work.rendered()
    monkeypatch.setenv("BILLING", SECRET)
    assert "+key = '********'" in work.files()["settings.py"] and SECRET not in work.rendered()

    work.remember(passed_secrets=[])
    work.main.write(".env", f"API_KEY={SECRET}")
    git(work.main.path, "worktree", "remove", str(work.tree.path))
    assert "+key = '********'" in work.files()["settings.py"]
    work.judge(status="secret-committed", agent=Execution(["agent"], 0, 1, "none"))
    assert "key =" not in work.rendered()


def test_the_schema_is_compared_only_with_one_that_the_base_is_known_to_have(work):
    before = {"table notes": "", "column notes.text": "text", "column notes.old": "integer"}
    after = {"table notes": "", "column notes.text": "text not null", "table a|b": ""}
    assert "No schema is on record" in work.report().schema.unknown
    work.verify(work.main, before, dirty=True)
    work.tree.write("migrations/002.sql", "")
    work.tree.commit()
    work.verify(work.tree, after)
    assert "base's schema is not on record" in work.report().schema.unknown

    work.verify(work.main, before)
    work.main.write("README.md", "No migration.")
    work.main.commit()
    git(work.tree.path, "merge", "-q", "main")
    found = [(each.name, each.before, each.after) for each in work.report().schema.changes]
    assert found == [
        ("table a|b", None, ""),
        ("column notes.old", "integer", None),
        ("column notes.text", "text", "text not null"),
    ]
    assert "| `table a\\|b` | absent | present |" in work.rendered()

    work.main.write("migrations/003.sql", "")
    work.main.commit()
    git(work.tree.path, "merge", "-q", "main")
    assert "base's schema is not on record" in work.report().schema.unknown


def test_the_last_tests_that_were_run_by_hand_are_counted(work):
    assert work.report().tests is None
    outputs = {"pytest old": "9 passed in 0.10s", "pytest": "1 failed, 3 passed, 2 skipped in 0.12s", "ls": "app.py"}
    for name, output in outputs.items():
        work.folder.trace("command", name, "exit 0", evidence_id=work.folder.save_evidence("command", output))
    assert work.report().tests.command == "pytest"
    assert work.rendered().count("3 passed, 1 failed, 2 skipped") == 3


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_task_with_no_verdict_shows_no_success(work, is_alive):
    assert work.report().has_passed
    work.judge(status="running")
    with locks.held(running_lock("work", work.folder.repository) if is_alive else "another"):
        overview = work.report().overview()
        text = work.rendered()
    expected = (False, "unverified", "running" if is_alive else "killed")
    assert (overview["passed"], overview["verdict"], overview["task"]) == expected
    assert ("still running" in text, "was killed" in text) == (is_alive, not is_alive)
    assert 'failures="1"' in text and "1 of 1 passed" not in text and "## ✅" not in text
