"""The part that runs inside cuda-gdb, and the only one that imports gdb."""
