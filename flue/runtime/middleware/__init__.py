"""What wraps a run's model calls and tool calls. `runner/drivers.py` sets the order."""
