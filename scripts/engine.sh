#!/usr/bin/env bash
# Starts dockerd on a CI machine, unless an engine already answers.
source "$(dirname "$0")/setup.sh"

docker info > /dev/null 2>&1 && exit
need_programs dockerd:docker.io
mkdir -p .tools
as_root setsid --fork dockerd < /dev/null > .tools/dockerd.log 2>&1
for _ in {1..60}; do
    docker info > /dev/null 2>&1 && exit
    sleep 1
done
tail -n 20 .tools/dockerd.log >&2
fail "dockerd did not start."
