"""Small repositories, written from text."""

import textwrap

from orchestrator.git.run import git


def repository(root, files):
    root.mkdir(parents=True, exist_ok=True)
    git(root, "init", "--quiet")
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text), "utf-8")
    return root
