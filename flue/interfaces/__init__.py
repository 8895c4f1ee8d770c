"""The base classes that users subclass, and that the runtime calls."""
