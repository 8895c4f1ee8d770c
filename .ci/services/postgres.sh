# Debian's PostgreSQL, and PgBouncer before it in transaction mode, on free loopback ports.
debian postgresql pgbouncer

pg_bin=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -1)
pg_home=$(mktemp -d /tmp/flue-postgres.XXXXXX)
pg_port=$(free_port)
pg_password=$(python3 -c 'import secrets; print(secrets.token_hex(12))')

# Neither program runs as root.
as_postgres() (
  cd "$pg_home"
  if [ "$(id -u)" = 0 ]; then setpriv --reuid=postgres --regid=postgres --init-groups "$@"; else "$@"; fi
)

echo "$pg_password" >"$pg_home/password"
[ "$(id -u)" != 0 ] || chown -R postgres "$pg_home"
at_exit "rm -rf '$pg_home'"
as_postgres "$pg_bin/initdb" --pgdata=data --username=flue --pwfile=password --auth=scram-sha-256 \
  --encoding=UTF8 --locale=C --no-sync >/dev/null
as_postgres "$pg_bin/pg_ctl" start --pgdata=data --log=postgres.log --wait --silent \
  --options="-h 127.0.0.1 -p $pg_port -c unix_socket_directories= -c max_connections=200"
at_exit "as_postgres '$pg_bin/pg_ctl' stop --pgdata=data --mode=immediate --silent"

pgbouncer_port=$(free_port)
echo "\"flue\" \"$pg_password\"" >"$pg_home/users"
cat >"$pg_home/pgbouncer.ini" <<EOF
[databases]
* = host=127.0.0.1 port=$pg_port
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $pgbouncer_port
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 10
max_client_conn = 200
logfile = pgbouncer.log
pidfile = pgbouncer.pid
EOF
[ "$(id -u)" != 0 ] || chown postgres "$pg_home/users" "$pg_home/pgbouncer.ini"
as_postgres /usr/sbin/pgbouncer --daemon --quiet pgbouncer.ini
at_exit "kill \$(cat '$pg_home/pgbouncer.pid')"

export FLUE_TEST_POSTGRES=postgresql://flue:$pg_password@127.0.0.1:$pg_port/postgres
export FLUE_TEST_PGBOUNCER=postgresql://flue:$pg_password@127.0.0.1:$pgbouncer_port/postgres
wait_for "$pg_bin/psql" "$FLUE_TEST_PGBOUNCER" --command='SELECT 1'
