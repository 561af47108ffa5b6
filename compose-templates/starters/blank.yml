version: 1

app:
  image: debian:trixie-slim  # the worktree is mounted at /workspace
  command: ./serve  # must listen on 0.0.0.0, at $PORT, and use $DATABASE_URL
  port: 8000

# install: {run: ./install, inputs: [lockfile]}
# migrate: {run: ./migrate}
# seed: {run: ./seed}

verify:
  - {name: home, http: /}
