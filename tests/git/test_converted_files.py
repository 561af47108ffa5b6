"""A file's hash is that of its bytes on the disk, whatever git makes of them."""

import pytest
from support.projects import repository
from support.trees import git

from orchestrator.git import files
from orchestrator.git.source import Source


@pytest.mark.parametrize(
    ("attributes", "settings"),
    [
        (
            "filter=large",
            {"filter.large.smudge": "sed s/pointer/content/", "filter.large.clean": "sed s/content/pointer/"},
        ),
        ("-text filter=large", {"filter.large.smudge": "tr p P", "filter.large.clean": "tr P p"}),
        ("eol=crlf", {}),
        ("ident", {}),
        ("diff", {"core.autocrlf": "true"}),
    ],
)
def test_a_checkout_that_converts(tmp_path, monkeypatch, attributes, settings):
    monkeypatch.setattr(files, "_SETTLED_NS", 0)
    root = repository(tmp_path, {"a.sql": "pointer $Id$\n", ".gitattributes": f"a.sql {attributes}"})
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Start")
    before = Source.scan(root).manifest["a.sql"]
    for name, value in settings.items():
        git(root, "config", name, value)
    (root / "a.sql").unlink()
    git(root, "checkout", "a.sql")
    for _ in ("read", "remembered"):
        source = Source.scan(root)
        assert not source.is_dirty
        assert before != source.manifest["a.sql"] == files.describe(root, "a.sql")


def test_nothing_is_read_without_a_conversion(tmp_path):
    root = repository(
        tmp_path, {"a.sql": "", "b.png": "", ".gitattributes": "*.png binary", ".gitignore": ".env", ".env": ""}
    )
    git(root, "add", "-A")
    git(root, "commit", "-qm", "Start")
    source = Source.scan(root)
    assert (source.is_dirty, source.ignored) == (False, [".env"])
    assert not (root / ".git" / "orch" / "hashes.json").exists()
