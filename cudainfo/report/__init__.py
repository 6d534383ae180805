"""Every sentence and output format: tables, JSON, CSV, text and Markdown."""
