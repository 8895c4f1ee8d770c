def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


tools = [add]
