#!/usr/bin/env bash
# Brings up Release Desk as he-03-a. It uses the user's own settings, so that later orch commands find the same images.
source "$(dirname "$0")/setup.sh"

orch=$PWD/.venv/bin/orch
example=.tools/release-desk

need_engine
need_browser
need_images postgres:17 python:3.13-slim
[[ -d $example/.git ]] || "$orch" init --example release-desk "$example" > /dev/null

cat << END

Sign in at the URL below as reviewer@example.test, with the password "fixture". To take it down again:
    (cd $example && ../../.venv/bin/orch down he-03-a)

END
cd "$example"
exec "$orch" up he-03-a
