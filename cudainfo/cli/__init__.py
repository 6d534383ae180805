"""The commands, which are the same in a shell and at the cuda-gdb prompt."""
