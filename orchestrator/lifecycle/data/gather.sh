# Moves a stopped cluster's WAL folder and tablespaces into its volume, from wherever else they were put.
gather() {
    for link in "$PGDATA/pg_wal" "$PGDATA"/pg_tblspc/*; do
        [ -L "$link" ] && [ -d "$link" ] || continue
        from=$(readlink -f "$link")
        case $from in /orch/db/*) continue ;; esac
        to=$PGDATA/orch_gathered/${link##*/}
        rm -rf "$to" && mkdir -p "${to%/*}" && cp -a "$from" "$to" && sync && ln -sfn "$to" "$link" || return
        rm -rf "$from"/PG_*
    done
}
