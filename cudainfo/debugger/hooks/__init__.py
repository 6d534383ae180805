"""Guards gdb's own commands."""
