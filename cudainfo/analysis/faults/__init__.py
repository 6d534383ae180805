"""Which exception a warp has, where it happened, and which address caused it."""
