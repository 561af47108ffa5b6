"""The ways to get an environment: orch, its two peers, and the floor."""
