"""Adds up rows in Triton, with a race unless the mode is `atomic`."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def add_rows(rows, totals, WIDTH: tl.constexpr, ATOMIC: tl.constexpr):
    columns = tl.arange(0, WIDTH)
    row = tl.load(rows + tl.program_id(0) * WIDTH + columns)
    row = row - tl.min(row)
    if ATOMIC:
        tl.atomic_add(totals + columns, row)
    else:
        tl.store(totals + columns, tl.load(totals + columns) + row)  # races


rows = torch.arange(4 * 256, dtype=torch.int32).cuda()
totals = torch.zeros(256, dtype=torch.int32, device="cuda")
add_rows[(4,)](rows, totals, 256, sys.argv[1] == "atomic")
print("total", int(totals.sum()))
