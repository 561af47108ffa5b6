#!/bin/bash
# Starts Postgres, first making a cluster if $PGDATA has none. It takes the variables of the official image.
# Called as docker-ensure-initdb.sh, it makes the cluster and starts nothing.
set -Eeo pipefail

fail() {
    echo "Error: $*" >&2
    exit 1
}

# Exports the variable $1: its own value, the content of the file that $1_FILE names, or the default $2.
setting() {
    local file="$1_FILE"
    if [[ ${!1} && ${!file} ]]; then
        fail "$1 and $file are both set. Set one."
    elif [[ ${!file} ]]; then
        export "$1=$(< "${!file}")"
    else
        export "$1=${!1:-$2}"
    fi
    unset "$file"
}

only_asks_for_help() {
    local argument
    for argument; do
        case $argument in '-?' | --help | --describe-config | -V | --version) return 0 ;; esac
    done
    return 1
}

prepare_folders() {
    local folders=("$PGDATA" /run/postgresql ${POSTGRES_INITDB_WALDIR:+"$POSTGRES_INITDB_WALDIR"})
    mkdir -p "${folders[@]}"
    # A user who does not own a mounted folder cannot change its mode, and may not need to.
    chmod 00700 "$PGDATA" 2> /dev/null || true
    if ((EUID == 0)); then
        find "${folders[@]}" ! -user postgres -exec chown --no-dereference postgres {} +
    fi
}

make_cluster() (
    if ! getent passwd "$EUID" > /dev/null; then
        # initdb insists on a name for its user.
        export LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD=/tmp/initdb-passwd NSS_WRAPPER_GROUP=/etc/group
        echo "postgres:x:$EUID:$(id -g)::$PGDATA:/bin/false" > "$NSS_WRAPPER_PASSWD"
    fi
    local extra
    eval "extra=($POSTGRES_INITDB_ARGS)"
    initdb --username="$POSTGRES_USER" --pwfile=<(printf '%s\n' "$POSTGRES_PASSWORD") \
        ${POSTGRES_INITDB_WALDIR:+--waldir="$POSTGRES_INITDB_WALDIR"} "${extra[@]}"
)

# Init scripts that are sourced call this by the name it has in the official image.
docker_process_sql() {
    PGHOST='' PGHOSTADDR='' psql --no-psqlrc --no-password --set ON_ERROR_STOP=1 \
        --username "$POSTGRES_USER" --dbname "$POSTGRES_DB" "$@"
}

make_database() {
    docker_process_sql --dbname postgres --set name="$POSTGRES_DB" <<'SQL'
select format('create database %I', :'name') where not exists (select from pg_database where datname = :'name') \gexec
SQL
}

run_init_scripts() {
    local script
    for script in /docker-entrypoint-initdb.d/*; do
        [[ -e $script ]] || continue
        echo "$0: running $script"
        case $script in
            *.sh) if [[ -x $script ]]; then "$script"; else source "$script"; fi ;;
            *.sql) docker_process_sql --file "$script" ;;
            *.sql.gz) gzip -dc "$script" | docker_process_sql ;;
            *.sql.xz) xz -dc "$script" | docker_process_sql ;;
            *.sql.zst) zstd -dc "$script" | docker_process_sql ;;
            *) echo "$0: ignoring $script" ;;
        esac
    done
}

# The arguments are the server's options.
initialise() {
    if [[ -z $POSTGRES_PASSWORD && $POSTGRES_HOST_AUTH_METHOD != trust ]]; then
        fail "a new database needs POSTGRES_PASSWORD, or POSTGRES_HOST_AUTH_METHOD=trust."
    fi
    # Fails while the data folder is still empty, if the scripts cannot be read.
    ls /docker-entrypoint-initdb.d > /dev/null
    make_cluster
    local method=${POSTGRES_HOST_AUTH_METHOD:-$(postgres -C password_encryption "$@")}
    printf '\nhost all all all %s\n' "$method" >> "$PGDATA/pg_hba.conf"

    # The temporary server has a socket only, so that no client finds it half made.
    local options
    printf -v options '%q ' "$@" -c listen_addresses= -p "${PGPORT:-5432}"
    pg_ctl --wait --options "$options" start ||
        fail "the temporary server did not start with '$*'. As in the official image, it gets the server's options;" \
            "to make a cluster and exit, run docker-ensure-initdb.sh."
    (
        export PGPASSWORD=${PGPASSWORD:-$POSTGRES_PASSWORD}
        make_database
        run_init_scripts
    )
    pg_ctl --wait --mode fast stop
    # Tools wait for this line, so it reads as in the official image.
    echo 'PostgreSQL init process complete; ready for start up.'
}

only_initialise=false
if [[ ${0##*/} == docker-ensure-initdb.sh ]]; then
    only_initialise=true
fi
if [[ $1 != postgres ]] && { [[ $1 == -* ]] || $only_initialise; }; then
    set -- postgres "$@"
fi
if [[ $1 == postgres ]] && ! only_asks_for_help "$@"; then
    setting POSTGRES_USER postgres
    setting POSTGRES_DB "$POSTGRES_USER"
    setting POSTGRES_PASSWORD
    setting POSTGRES_INITDB_ARGS
    prepare_folders
    if ((EUID == 0)); then
        exec gosu postgres "$0" "$@"
    fi
    if [[ ! -s $PGDATA/PG_VERSION ]]; then
        initialise "${@:2}"
    fi
fi
$only_initialise || exec "$@"
