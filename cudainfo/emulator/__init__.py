"""Runs warps' integer instructions on the host, for the replay of a crash and the forecast of a race search."""
