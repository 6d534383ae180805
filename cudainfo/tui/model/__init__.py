"""What the TUI shows, without any drawing: the target, the open page and its history."""
