"""A task's record is a stored format."""

import json

import pytest
from support.trees import Tree

from orchestrator.agents.record import TaskRecord
from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree


def test_it_opens_with_no_version_or_more_fields_and_a_later_version_is_named(tmp_path):
    origin = Worktree.at(Tree.repository(tmp_path / "notes").path)
    TaskRecord("abc", failure="why").save(origin, "task")
    assert TaskRecord.load(origin, "task") == TaskRecord("abc", failure="why")
    file = origin.common_dir / "orch/tasks/task.json"
    file.write_text(json.dumps({"base": "abc", "added": 1}))
    assert TaskRecord.load(origin, "task") == TaskRecord("abc")
    file.write_text(json.dumps({"version": 2}))
    with pytest.raises(OrchError, match=r"task\.json has format version 2"):
        TaskRecord.load(origin, "task")
