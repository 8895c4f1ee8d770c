"""`--record` and `--replay`: the file's lines, and the models that write and read them."""
