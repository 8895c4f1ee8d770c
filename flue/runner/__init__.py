"""Taking a run from its input to its envelope. Start with `submission.py`."""
