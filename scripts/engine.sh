#!/usr/bin/env bash
# Starts dockerd on a CI machine, unless an engine already answers.
source "$(dirname "$0")/setup.sh"

docker info > /dev/null 2>&1 && exit
need_programs dockerd:docker.io
mkdir -p .tools
as_root setsid --fork dockerd < /dev/null > .tools/dockerd.log 2>&1
await .tools/dockerd.log docker info
