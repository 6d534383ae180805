"""SASS, the GPU's machine code: one opcode table, def/use model, control-flow graph, loop forest and solver."""
