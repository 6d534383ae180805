"""The full-screen view, or TUI."""
