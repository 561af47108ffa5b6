"""Connects orch to agent tools and to git, through their own hooks."""

TOOLS = ("claude", "cursor", "codex", "worktrunk", "git")
