"""What services mount: the worktree or its copy, dependencies and data."""
