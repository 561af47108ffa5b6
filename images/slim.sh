#!/bin/sh
# Runs last in every stand-in. Some storage drivers walk the whole image at each commit, so every file costs time.
set -eu

rm -rf /recipe /var/lib/dpkg/info /var/cache/debconf
cd /usr/share
rm -rf bash-completion bug common-licenses debconf doc-base i18n info lintian locale man menu pixmaps zsh
# The copyright notices stay, as one file.
find doc -name copyright -type f | sort | xargs tail -v -n +1 | gzip -n > copyright.gz
rm -rf doc
rm -rf perl perl5 /etc/perl /usr/lib/*/perl /usr/lib/*/perl5 /usr/lib/*/perl-base /usr/lib/*/libperl.so* /usr/bin/perl*
grep -rlI '^#! */usr/bin/perl' /usr/bin /usr/sbin | xargs -r rm -f
rm -rf /usr/lib/*/gconv /usr/lib/systemd /etc/systemd /var/lib/systemd

# The bundle holds every certificate.
if [ -d /etc/ssl/certs ]; then
    find /etc/ssl/certs -mindepth 1 ! -name ca-certificates.crt -delete
    rm -rf ca-certificates
fi
find /etc/alternatives /usr/bin /usr/sbin -xtype l -delete

# The build copies these from the host.
: > /etc/resolv.conf
: > /etc/hostname
