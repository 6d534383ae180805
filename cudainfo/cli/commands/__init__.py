"""A file for each command, or family of commands: its handler, then its declaration in `COMMANDS`."""
