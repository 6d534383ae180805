"""Runs a warp's integer instructions again, to find the values that its registers no longer hold."""
