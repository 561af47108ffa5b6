#!/usr/bin/env bash
# Makes .venv, or brings it up to date with pyproject.toml. PYTHON chooses the interpreter.
source "$(dirname "$0")/setup.sh"

find_python() {
    local python
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null; then
            echo "$python"
            return
        fi
    done
    fail "orch needs Python 3.11 or later. Install it, or name it with PYTHON=/path/to/python."
}

if ! .venv/bin/python -m pip --version > /dev/null 2>&1; then
    python=$(find_python)
    # Debian and Ubuntu ship this part of Python separately.
    "$python" -c 'import ensurepip' 2> /dev/null || apt_install python3-venv || true
    "$python" -m venv --clear .venv
fi
echo "Installing orch and its tools in .venv." >&2
.venv/bin/python -m pip install --quiet --editable '.[dev]'
