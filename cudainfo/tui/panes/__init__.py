"""The views that fill the middle of the screen: table, GPU map, details and memory."""
