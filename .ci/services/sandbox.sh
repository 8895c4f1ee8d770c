# bubblewrap for isolated(), and ripgrep for grep and glob.
debian bubblewrap ripgrep git
bwrap --ro-bind / / --unshare-all --dev /dev --proc /proc true ||
  echo "bubblewrap cannot make namespaces on this machine, so its tests are skipped" >&2
