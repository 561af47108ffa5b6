"""A verified, disposable environment for each git worktree."""
