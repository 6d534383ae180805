"""What a job is doing, from its records and its hosts' stacks alone."""
