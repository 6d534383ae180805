"""Checks the machine, the debugger and a dump, and finds what is unavailable and why."""
