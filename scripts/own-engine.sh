#!/usr/bin/env bash
# Runs a command beside a dockerd of its own, with overlay2, in new network, mount and PID namespaces. Needs root.
# The way out is slirp4netns, so the machine's engine, interfaces and firewall stay as they are.
# Images and volumes stay in .tools/engine for the next run. Runs from one checkout take turns.
caller=$PWD
script=$(realpath "$0")
source "$(dirname "$script")/setup.sh"
folder=$PWD/.tools/engine

enter_namespaces() {
    ((EUID == 0)) || fail "An engine of its own needs root."
    need_programs dockerd:docker.io slirp4netns:slirp4netns ip:iproute2
    mkdir -p "$folder"/{data,etc} /var/lib/docker /etc/docker
    exec 7< "$folder"
    flock 7
    # The descriptors are the ways back to the machine's network (8) and engine (9).
    exec unshare --net --mount --pid --fork --kill-child --mount-proc \
        "$script" --inside "$caller" "$@" 8< /proc/self/ns/net 9< /run
}

hide_machines_engine() {
    # Copies of its mounts would keep its containers' file systems and networks alive.
    findmnt -rno TARGET | { grep /docker/ || true; } | sort -r | xargs -r umount --lazy 2> /dev/null || true
    mount -t tmpfs -o mode=755 run /run
    mount --bind "$folder/data" /var/lib/docker
    mount --bind "$folder/etc" /etc/docker
    unset DOCKER_HOST DOCKER_TLS DOCKER_TLS_VERIFY DOCKER_CERT_PATH
    export DOCKER_CONTEXT=default
}

start_network() {
    # With mounts of its own, it goes on seeing the machine's resolver.
    setsid nsenter --net=/proc/self/fd/8 unshare --mount \
        slirp4netns --configure --mtu=65520 --disable-host-loopback 1 tap0 < /dev/null &> "$folder/network.log" &
    await "$folder/network.log" ip route get 10.0.2.3
}

use_networks_resolver() {
    local file
    file=$(realpath -m /etc/resolv.conf)
    [[ -e $file ]] || install -D /dev/null "$file" # With systemd, it was in /run.
    echo "nameserver 10.0.2.3" > /run/resolv.conf
    mount --bind /run/resolv.conf "$file"
}

start_engine() {
    setsid dockerd --storage-driver=overlay2 --exec-opt=native.cgroupdriver=cgroupfs --shutdown-timeout=2 \
        < /dev/null &> "$folder/dockerd.log" 8<&- 9<&- &
    engine=$!
    trap 'kill $engine; wait $engine' EXIT
    await "$folder/dockerd.log" docker version
}

# Copying a stand-in takes seconds, and building it again takes minutes.
copy_standins() {
    local image machine=(docker --host unix:///proc/1/fd/9/docker.sock)
    for image in $("${machine[@]}" images --format '{{.Repository}}:{{.Tag}}' 'localhost/orch-standin/*' 2> /dev/null); do
        docker image inspect "$image" &> /dev/null || "${machine[@]}" save "$image" | docker load --quiet >&2
    done
}

(($#)) || fail "Usage: $0 COMMAND..."
[[ $1 == --inside ]] || enter_namespaces "$@"
start_network
hide_machines_engine
use_networks_resolver
start_engine
copy_standins
exec 7<&- 8<&- 9<&-
cd "$2"
"${@:3}"
