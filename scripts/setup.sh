# shellcheck shell=bash
# What the other scripts share. Each function gets one thing, and does nothing if the machine has it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PATH:/usr/sbin:/sbin

has() {
    command -v "$1" > /dev/null
}

fail() {
    echo "$*" >&2
    exit 1
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Waits until a command succeeds. If it has not in a minute, shows the end of a log.
await() {
    local log=$1 deadline=$((SECONDS + 60))
    shift
    until "$@" &> /dev/null; do
        ((SECONDS < deadline)) || fail "$(tail -n 20 "$log")"$'\n'"'$*' still fails."
        sleep 0.1
    done
}

apt_install() {
    has apt-get || return 1
    echo "Installing $* with apt." >&2
    # One source that cannot be reached fails the update, but not the install.
    as_root apt-get -qq update || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" > /dev/null
}

# Takes pairs of the form program:package.
need_programs() {
    local pair packages=()
    for pair; do
        has "${pair%:*}" || packages+=("${pair#*:}")
    done
    ((${#packages[@]} == 0)) || apt_install "${packages[@]}" || fail "Install ${packages[*]}, then try again."
}

need_engine() {
    docker info > /dev/null 2>&1 || fail "No Docker engine answers. Start one, and check it with 'docker info'."
}

find_browser() {
    .venv/bin/python -c 'from orchestrator.checks import browser; print(browser.find() or "")'
}

need_browser() {
    if [[ -z $(find_browser) ]]; then
        # On Ubuntu, the package of this name is only a pointer to a snap.
        { grep -qsx 'ID=debian' /etc/os-release && apt_install chromium; } ||
            .venv/bin/python -m playwright install --with-deps chromium
    fi
}

# The official images where they can be pulled, and stand-ins where not.
need_images() {
    if ! has mmdebstrap; then
        echo "Pulling $*." >&2
        .venv/bin/orch images build --missing "$@" 2> /dev/null && return
        apt_install mmdebstrap debian-archive-keyring || true
    fi
    .venv/bin/orch images build --missing "$@"
}

# Docker 28 or later, from Debian's unstable suite. It is only unpacked, with an apt configuration of its own.
need_recent_docker() {
    local folder=$PWD/.tools/docker keyring=/usr/share/keyrings/debian-archive-keyring.gpg work package
    [[ -d $folder ]] && return
    has apt-get || {
        echo "Without apt there is no recent Docker to test on, so that test will fail." >&2
        return
    }
    need_programs runc:runc
    [[ -f $keyring ]] || apt_install debian-archive-keyring
    echo "Unpacking a recent Docker in .tools/docker." >&2
    work=$folder.partial
    rm -rf "$work"
    mkdir -p "$work"/{lists/partial,root}
    echo "deb [signed-by=$keyring] http://deb.debian.org/debian sid main" > "$work/sources.list"
    local apt=(apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::State::Lists="$work/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$work"
        -o APT::Sandbox::User="$(id -un)")
    "${apt[@]}" update
    (cd "$work" && "${apt[@]}" download docker.io containerd tini-static)
    for package in "$work"/*.deb; do
        dpkg --extract "$package" "$work/root"
    done
    mv "$work/root" "$folder"
    rm -rf "$work"
}

need_compose() {
    # Tests have a home folder of their own, so a plugin in the user's does not count.
    if HOME=/nonexistent docker compose version > /dev/null 2>&1; then
        return
    fi
    PATH=$PWD/.tools/compose/bin:$PATH
    if has docker-compose && [[ $(docker-compose version --short) != 1.* ]]; then
        return
    fi
    has micromamba || fail "The tests need Compose v2 or later. Install it, or install micromamba, which can get it."
    micromamba create --yes --quiet --prefix "$PWD/.tools/compose" --override-channels --channel conda-forge docker-compose
    hash -r
}
