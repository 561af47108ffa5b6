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
        { grep -qsx 'ID=debian' /etc/os-release && { apt_install chromium-headless-shell || apt_install chromium; }; } ||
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

# Runs apt-get on Debian's unstable suite, with a configuration of its own and as if nothing were installed.
apt_sid() {
    local work=$PWD/.tools/sid keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    local apt=(apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o Dir::State::Lists="$work/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$work"
        -o Acquire::Languages=none -o Debug::NoLocking=true -o APT::Sandbox::User="$(id -un)")
    if [[ -z ${sid_is_current:-} ]]; then
        [[ -f $keyring ]] || apt_install debian-archive-keyring
        mkdir -p "$work"/{lists,archives}/partial
        echo "deb [signed-by=$keyring] http://deb.debian.org/debian sid main" > "$work/sources.list"
        "${apt[@]}" update
        sid_is_current=1
    fi
    (cd "$work/archives" && "${apt[@]}" "$@")
}

# Unpacks in .tools/NAME what the rest of the arguments make apt-get fetch. Nothing is installed.
unpack_from_sid() {
    local folder=$PWD/.tools/$1 archives=$PWD/.tools/sid/archives
    [[ -d $folder ]] && return
    has apt-get || {
        echo "Without apt there is no .tools/$1, so its test will fail." >&2
        return
    }
    echo "Unpacking .tools/$1." >&2
    rm -rf "$folder.partial" "$archives"/*.deb
    mkdir -p "$folder.partial"
    apt_sid "${@:2}" > /dev/null
    printf '%s\0' "$archives"/*.deb | xargs -0 -P 4 -I {} dpkg --extract {} "$folder.partial"
    rm "$archives"/*.deb
    mv "$folder.partial" "$folder"
}

# Makes .tools/NAME an environment of the conda-forge packages that follow.
unpack_from_conda() {
    micromamba create --yes --quiet --prefix "$PWD/.tools/$1" --override-channels --channel conda-forge "${@:2}"
}

# Debian has neither Kubernetes' servers nor CoreDNS.
need_kubernetes() {
    unpack_from_sid kubernetes download containerd etcd-server containernetworking-plugins docker-registry catatonit
    [[ -d .tools/kubernetes && ! -x .tools/kubernetes/conda/bin/kubelet ]] || return 0
    has micromamba || {
        echo "Without micromamba there is no Kubernetes, so its tests will fail." >&2
        return
    }
    unpack_from_conda kubernetes/conda kubernetes-{server,node,client}=1.34 coredns
}

# Docker 28 or later, which uses the machine's runc, buildx, Podman and Kubernetes.
need_other_engines() {
    ! has apt-get || need_programs runc:runc nft:nftables curl:curl
    unpack_from_sid docker download docker.io containerd tini-static
    unpack_from_sid buildx download docker-buildx
    unpack_from_sid podman install --download-only --no-install-recommends \
        podman netavark aardvark-dns conmon runc catatonit nftables
    need_kubernetes
    rm -rf .tools/sid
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
    unpack_from_conda compose docker-compose
    hash -r
}
