"""Many runs of one agent: in this process, or on workers that Temporal feeds."""
