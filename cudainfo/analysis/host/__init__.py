"""What the host did: its call stacks, and the launches and collectives that they led to."""
