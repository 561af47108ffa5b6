# Ends an exec and all that it started. Runs inside the container, in any POSIX shell.
#
#   $1  the exec's tag
#   $2  optional: its age in clock ticks, when it is known to be running although no process shows the tag
#
# Prints "found" if it ended anything, and UID:GID for each process that it was not allowed to examine.
#
# It works by session. An exec leads a session of its own, and a process can leave one only by founding another, so a
# session is the exec's if a member has the tag or a parent in such a session. That finds a child that has cleared its
# environment, even after its parent has gone.

tag=$1 age=$2 sessions=' ' members=' ' newline='
'

# Sets parent, session and started for the process $1. Fails for one that has ended.
look_at() {
    stat=
    while read -r line; do stat=$line; done <"/proc/$1/stat" || return
    set -- ${stat##*) }
    parent=$2 session=$4 started=${20}
    [ -n "$1" ] && [ "$1" != Z ]
}

has() { case $1 in *"$2"*) ;; *) false ;; esac; }

# Sets variables. In a container even root may read only those of its own user and group.
read_variables() { variables=$newline$(tr '\0' '\n' <"/proc/$1/environ")$newline; }

print_owner() {
    while read -r key _ id _; do
        case $key in Uid:) uid=$id ;; Gid:) echo "$uid:$id" ;; esac
    done <"/proc/$1/status"
}

# Stops each process as it is found, so that none can fork its way out, until a pass finds no more.
freeze() {
    members=' ' found=yes
    while [ "$found" ]; do
        found=
        for pid in /proc/[0-9]*; do
            pid=${pid#/proc/}
            ! has "$members" " $pid " && look_at "$pid" && [ "$session" -gt 1 ] || continue
            if ! has "$sessions" " $session " && ! has "$members" " $parent "; then
                read_variables "$pid" || print_owner "$pid"
                has "$variables" "${newline}ORCH_EXEC=$tag$newline" || continue
            fi
            kill -s STOP "$pid"
            sessions="$sessions$session " members="$members$pid " found=yes
        done
    done
}

any_left() {
    for pid in $members; do look_at "$pid" && return; done
    false
}

wait_for_members() {
    for pause in 0.01 0.02 0.05 0.1 0.2 0.3 0.3; do any_left && sleep "$pause" || return; done
}

# The command itself dropped its environment (`env -i`, or a server that rewrites its title). It is then an untagged
# process with no parent in the container, of about the right age. In any doubt, none is touched.
adopt_by_age() {
    look_at $$
    expected=$((started - age)) fitting=
    for pid in /proc/[0-9]*; do
        pid=${pid#/proc/}
        [ "$pid" != 1 ] && [ "$pid" != $$ ] && look_at "$pid" && [ "$parent" = 0 ] || continue
        [ "$started" -gt $((expected - 500)) ] && [ "$started" -lt $((expected + 500)) ] || continue
        read_variables "$pid" || return
        has "$variables" "${newline}ORCH_EXEC=" || fitting="$fitting $session"
    done
    set -- $fitting
    [ $# = 1 ] && sessions=" $1 "
}

exec 2>/dev/null
[ "$age" ] && adopt_by_age
freeze
[ "$members" = ' ' ] && exit 0
echo found
kill -s TERM $members
kill -s CONT $members
wait_for_members
freeze
kill -s KILL $members
wait_for_members
exit 0
