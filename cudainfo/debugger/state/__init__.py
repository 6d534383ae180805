"""Reads one stop of the debugged program."""
