"""Turns a summary's findings into its JSON document, and that document into text."""
