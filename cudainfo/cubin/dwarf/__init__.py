"""The two parts of DWARF that pages need: the line table and inlined calls."""
