"""Turns a comparison of processes into its JSON document, and that document into text."""
