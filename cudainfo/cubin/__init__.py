"""Module images: ELF symbols, DWARF lines, calls between functions, and what nvdisasm says of them."""
