"""Self-contained HTML pages: no script, no network, and every name from a dump as text."""
