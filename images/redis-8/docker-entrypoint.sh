#!/bin/sh
# Starts Redis as its own user, open to other containers, as the official image does.
set -eu

case $1 in -* | *.conf) set -- redis-server "$@" ;; esac
if [ "$1" = redis-server ]; then
    # The official build has protected mode off, unless a file or an option turns it on.
    case "$*" in
    *--protected-mode* | *--version* | *--help*) ;;
    *) grep -qis '^ *protected-mode' -- "${2:-}" || set -- "$@" --protected-mode no ;;
    esac
    if [ "$(id -u)" = 0 ]; then
        find . ! -user redis -exec chown --no-dereference redis {} +
        exec gosu redis "$@"
    fi
fi
exec "$@"
