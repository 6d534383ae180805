"""The host's call stacks, by name."""
