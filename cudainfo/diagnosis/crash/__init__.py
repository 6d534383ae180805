"""Finds the thread, the address and the cause of a fault."""
