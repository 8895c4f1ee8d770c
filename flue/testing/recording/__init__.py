"""`--record` and `--replay`: writing a run's model calls to a file, and answering them from it."""
