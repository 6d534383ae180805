"""Instruction text and live registers, from NVIDIA's disassembler. Nothing else depends on it."""
