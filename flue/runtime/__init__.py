"""An agent at work: its log, its loop, and the calls that it makes. Start with `loop.py`."""
