"""The benchmarks. `python -m tests.benchmarks --help` lists them, and docs/speed.md has the method and the results."""
