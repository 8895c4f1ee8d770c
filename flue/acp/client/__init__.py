"""The client's side of the Agent Client Protocol, for driving a harness."""
