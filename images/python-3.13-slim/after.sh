#!/bin/sh
set -eu

# As in the official image, pip is the only package there and may install beside itself.
rm /usr/lib/python3.13/EXTERNALLY-MANAGED
wheel=$(echo /usr/share/python-wheels/pip-*.whl)
python "$wheel/pip" install --isolated --no-index --no-cache-dir --root-user-action=ignore --no-warn-script-location "$wheel"

rm -rf /usr/lib/python3.13/test /usr/share/python3 /usr/share/gitweb /usr/share/git-core/contrib
# Containers cannot keep bytecode for the next one, so all of it is compiled here.
python -m compileall -q -f --invalidation-mode unchecked-hash /usr/lib/python3.13

# These links only repeat git's built-in commands.
find /usr/lib/git-core -lname git -delete
