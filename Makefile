# Each target does its own set-up. A fresh machine needs only Docker, git and Python 3.11 or later.
.PHONY: demo test test-long lint bench

VENV := .venv/.installed

demo: $(VENV)
	@scripts/demo.sh

test: $(VENV)
	@scripts/with-tools.sh .venv/bin/pytest -n 3 --dist loadfile

test-long: export ORCH_TEST_LONG = 1
test-long: test

lint: $(VENV)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

bench: $(VENV)
	@scripts/with-tools.sh .venv/bin/python -m benchmarks

$(VENV): pyproject.toml
	@scripts/venv.sh
	@touch $@
