#!/bin/sh
set -eu

# Made before the package can choose another uid.
echo 'postgres:x:999:' >> /etc/group
echo 'postgres:x:999:999::/var/lib/postgresql:/bin/bash' >> /etc/passwd

mkdir -p /etc/postgresql-common/createcluster.d
echo 'create_main_cluster = false' > /etc/postgresql-common/createcluster.d/none.conf
