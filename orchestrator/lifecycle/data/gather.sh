# Moves a stopped cluster's WAL folder and tablespaces into its volume, from wherever else they were put.
# Its arguments are the server's. It runs as the server's user.
gather() {
    for link in "$PGDATA/pg_wal" "$PGDATA"/pg_tblspc/*; do
        [ -L "$link" ] && [ -d "$link" ] || continue
        case $(readlink "$link") in /orch/db/*) continue ;; esac
        # Recovery would look for a new tablespace where it was made, so that comes first.
        if ! LC_ALL=C pg_controldata | grep -q 'shut down$'; then
            rm -f "$PGDATA/postmaster.pid"
            postgres --single "$@" template1 </dev/null >/dev/null || return
        fi
        from=$(readlink -f "$link")
        to=$PGDATA/orch_gathered/${link##*/}
        rm -rf "$to" && mkdir -p "${to%/*}" && cp -a "$from" "$to" && sync -f "$to" && ln -sfn "$to" "$link" || return
        rm -rf "$from"/PG_*
    done
}
