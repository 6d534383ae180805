"""Every sentence and output format: tables, JSON, CSV, text, Markdown and HTML."""
