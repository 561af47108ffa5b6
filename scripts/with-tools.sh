#!/usr/bin/env bash
# Runs a command with all that the tests and benchmarks need, leaving the user's own settings alone.
source "$(dirname "$0")/setup.sh"

export ORCH_SETTINGS=$PWD/.tools/settings.json
# Without cached bytecode, every orch that a test starts would compile itself again.
unset PYTHONDONTWRITEBYTECODE

# Tests have a home folder of their own, so a browser or a context in the user's is passed on by name.
need_programs openssl:openssl
need_browser
if [[ $(find_browser) == "$HOME"/* ]]; then
    ORCH_BROWSER=$(find_browser)
    export ORCH_BROWSER
fi
need_compose
[[ -z ${ORCH_TEST_NO_ENGINE:-} ]] || exec "$@"

need_engine
if [[ -z ${DOCKER_HOST:-} && $(docker context show 2> /dev/null || echo default) != default ]]; then
    DOCKER_HOST=$(docker context inspect --format '{{.Endpoints.docker.Host}}')
    export DOCKER_HOST
    unset DOCKER_CONTEXT
fi
need_programs sshd:openssh-server ssh:openssh-client ip:iproute2
need_other_engines
need_images postgres:17 python:3.13-slim redis:8
exec "$@"
