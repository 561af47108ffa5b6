# Stops the server that the image's entrypoint has started in its usual folder, $1, and moves the cluster to $PGDATA.
# That folder is the volume that $PGDATA is in, mounted a second time, so nothing is copied. It runs as root.
set -e
server=$(head -n 1 "$1/postmaster.pid")
kill -INT "$server"
while kill -0 "$server" 2>/dev/null; do sleep 0.01; done
rm -f /tmp/orch-server.log # The next server is not started by root.
cd "${PGDATA%/*}"
owner=$(stat -c %u:%g PG_VERSION)
mkdir -m 700 .orch-cluster
find . -mindepth 1 -maxdepth 1 ! -name .orch-cluster -exec sh -c 'mv "$@" .orch-cluster' sh {} +
mv .orch-cluster "$PGDATA"
chown "$owner" "$PGDATA"
chown 0:0 .
chmod 755 .

# What the scripts have put in the folder, and named by its path, has moved with it.
for link in "$PGDATA"/pg_tblspc/*; do
    target=$(readlink "$link") || continue
    case $target in "$1"/*) ln -sfn "$PGDATA${target#"$1"}" "$link" && chown -h "$owner" "$link" ;; esac
done
sed -i "s|$1/|$PGDATA/|g" "$PGDATA"/*.conf
