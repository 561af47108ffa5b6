#!/bin/sh
set -eu

localedef --inputfile=en_US --charmap=UTF-8 en_US.UTF-8
sed -i "s/^#listen_addresses = .*/listen_addresses = '*'/" /usr/share/postgresql/17/postgresql.conf.sample

install -m 755 /recipe/docker-entrypoint.sh /usr/local/bin/
ln -s docker-entrypoint.sh /usr/local/bin/docker-ensure-initdb.sh
install -d /docker-entrypoint-initdb.d
install -d -o postgres -g postgres -m 1777 /var/lib/postgresql /var/lib/postgresql/data
install -d -o postgres -g postgres -m 3777 /run/postgresql

# Debian's wrappers are Perl, which the image does not keep.
find /usr/bin -lname '*/pg_wrapper' -printf '%f\n' | while read -r program; do
    ln -sf "/usr/lib/postgresql/17/bin/$program" "/usr/bin/$program"
done
rm -rf /usr/share/postgresql-common

# Without its provider, Postgres runs every query without JIT.
rm -rf /usr/lib/postgresql/17/lib/bitcode /usr/lib/postgresql/17/lib/llvmjit* /usr/lib/llvm-* /usr/lib/*/libLLVM* /usr/lib/*/libz3*

# A key that every container would share is no secret.
rm -f /etc/ssl/private/ssl-cert-snakeoil.key
