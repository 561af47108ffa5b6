#!/bin/sh
set -eu

install -d -m 1777 /go /go/bin /go/src
rm -rf /usr/share/go-1.24/test
find /usr/share/go-1.24/src \( -name testdata -o -name '*_test.go' \) -prune -exec rm -rf {} +
