#!/bin/sh
set -eu

install -d -m 1777 /usr/local/bundle
