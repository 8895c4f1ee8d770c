# What the scripts in services/ share.

# debian PACKAGE...
debian() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  local sudo=; [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

# conda_forge NAME SPEC: installs into $CI_TOOLS/NAME
conda_forge() {
  [ -e "$CI_TOOLS/$1/installed" ] && return
  micromamba create --quiet --yes --prefix "$CI_TOOLS/$1" --channel conda-forge "$2"
  touch "$CI_TOOLS/$1/installed"
}

# node_packages NAME PACKAGE...: installs into $CI_TOOLS/NAME, beside a Node.js that is new enough for them
node_packages() {
  local folder=$CI_TOOLS/$1; shift
  [ "$(cat "$folder/installed" 2>/dev/null)" = "$*" ] && return
  command -v npm >/dev/null || debian npm
  npm install --silent --prefix "$folder" node@24
  PATH=$folder/node_modules/node/bin:$PATH npm install --silent --ignore-scripts --prefix "$folder" "$@"
  echo "$*" >"$folder/installed"
}

free_port() {
  python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

# wait_for COMMAND...: until it succeeds, for a minute at most
wait_for() {
  for _ in $(seq 300); do "$@" >/dev/null 2>&1 && return; sleep 0.2; done
  echo "gave up waiting for: $*" >&2
  return 1
}

# at_exit 'SHELL CODE'
_at_exit=
at_exit() {
  _at_exit="{ $1; } || true; $_at_exit"
  trap 'eval "$_at_exit"' EXIT
}
