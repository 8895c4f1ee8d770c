"""Models: the interface, the wire protocols behind it and what is known about each."""
