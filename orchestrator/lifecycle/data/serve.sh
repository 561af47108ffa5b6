# The command of the database's container, after gather.sh. Its arguments are the server's.
gather "$@" || exit
quick=-F
[ ! -e "$PGDATA/postmaster.pid" ] || quick= # What is recovered after a crash has to reach the disk.
rm -f "$PGDATA/postmaster.pid"

# The data has the password of whoever made it. This environment's is set before the server first listens.
# That is done in the app's database, if it is still there, whose catalog has to be copied to the top layer anyway.
set_in() {
    database=$1
    shift
    printf '%s\n' "$ORCH_SETUP" |
        postgres --single "$@" $quick -j -B 128 -c exit_on_error=on -c log_checkpoints=off -- "$database" >/dev/null
}
if [ ! -e /tmp/orch-password-set ]; then
    set_in "$POSTGRES_DB" "$@" || set_in postgres "$@" || exit
    : >/tmp/orch-password-set
fi

# The signal is repeated, as a background process ignores it until it has set a handler.
trap 'while kill -INT $! 2>/dev/null; do sleep 0.01; done; gather "$@"; exit $?' INT TERM
postgres "$@" &
wait $!
status=$?
gather "$@"
exit $status
