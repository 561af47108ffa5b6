# Each target does its own set-up. A fresh machine needs only Docker, git and Python 3.11 or later.
.PHONY: demo check test test-no-engine test-long lint bench tools

VENV := .venv/.installed

demo: $(VENV)
	@scripts/demo.sh

check: $(VENV)
	@$(MAKE) --no-print-directory --jobs=2 lint test-no-engine

# With no engine in reach, a test that needs one and does not say so fails.
test-no-engine: export ORCH_TEST_NO_ENGINE = 1
test-no-engine: $(VENV)
	@scripts/with-tools.sh .venv/bin/pytest -n auto --dist loadfile -m "not engine"

test: $(VENV)
	@scripts/with-tools.sh .venv/bin/pytest -n 3 --dist loadfile --no-loadscope-reorder

test-long: export ORCH_TEST_LONG = 1
test-long: export ORCH_TEST_NO_FORKS = 1
test-long: export PYTEST_TIMEOUT = 7200
test-long: test

lint: $(VENV)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

bench: $(VENV)
	@scripts/with-tools.sh .venv/bin/python -m benchmarks

# All that `check` needs.
tools: $(VENV)
	@ORCH_TEST_NO_ENGINE=1 scripts/with-tools.sh true

$(VENV): pyproject.toml
	@scripts/venv.sh
	@touch $@
