# Save as .github/workflows/orch.yml. It uses the runner's own Docker engine.
name: orch

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  # Replace with where you keep orch: git+https://HOST/PATH.git@COMMIT, or file:///PATH.
  ORCH_SOURCE: git+https://git.example.invalid/REPLACE-ME/orch.git@COMMIT

jobs:
  user-path:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # Only the report's list of changes needs the history.
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install "worktree-orch[browser] @ $ORCH_SOURCE"
      - run: playwright install --with-deps chromium # Leave out if no check uses a browser.
      - run: orch up ci
      # Your tests go here, such as `orch exec ci -- npm test` or `orch run ci -- pytest`.
      - name: Report
        if: always()
        run: |
          orch report ci --artifacts "$RUNNER_TEMP/orch-artifacts"
          orch report ci --format markdown >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        run: orch down ci
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: orch-artifacts
          path: ${{ runner.temp }}/orch-artifacts
