"""Memory as the arrays that a program declares: found by name, summarised and saved."""
