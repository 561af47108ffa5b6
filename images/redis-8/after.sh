#!/bin/sh
set -eu

install -m 755 /recipe/docker-entrypoint.sh /usr/local/bin/
install -d -o redis -g redis /data
