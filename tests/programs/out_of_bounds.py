"""Faults as users of frameworks meet them. Usage: out_of_bounds.py triton|embedding"""

import sys

import torch

if sys.argv[1] == "triton":
    import triton
    import triton.language as tl

    @triton.jit
    def pick_rows(table, picks, out, WIDTH: tl.constexpr):
        columns = tl.arange(0, WIDTH)
        start = tl.load(picks + tl.program_id(0)) * WIDTH
        row = tl.load(table + start + columns)  # The fault
        tl.store(out + tl.program_id(0) * WIDTH + columns, row)

    picks = torch.arange(8, device="cuda")
    picks[6] = 1 << 31
    pick_rows[(8,)](torch.zeros(8, 256, device="cuda"), picks, torch.empty(8, 256, device="cuda"), WIDTH=256)
else:
    picks = torch.arange(64, device="cuda")
    picks[41] = 5000
    torch.nn.functional.embedding(picks, torch.zeros(100, 256, device="cuda"))
torch.cuda.synchronize()
