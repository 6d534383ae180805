"""Held-out, model-labelled silent errors in Triton, each with a correct twin: python FILE NAME fault|twin."""

import torch
import triton
import triton.language as tl
from results import DEVICE, run_program


def normal(*shape, dtype=torch.float32):
    return torch.randn(*shape).to(dtype).to(DEVICE)


@triton.jit
def multiply(a, b, c, depth, columns, WRONG: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, depth, BLOCK):
        k = first + tl.arange(0, BLOCK)
        left = tl.load(a + row[:, None] * depth + k[None, :], mask=k[None, :] < depth, other=0.0)
        if WRONG:
            right = tl.load(b + k[:, None] * columns + column[None, :])  # named: guard_depth_tail
        else:
            right = tl.load(b + k[:, None] * columns + column[None, :], mask=k[:, None] < depth, other=0.0)
        total += tl.dot(left, right)
    tl.store(c + row[:, None] * columns + column[None, :], total.to(tl.float16))


def guard_depth_tail(wrong):
    """A matrix product masks the last block of only one operand, as zeros times anything seem harmless."""
    a, b = normal(128, 1040, dtype=torch.half), normal(1040, 2048, dtype=torch.half)
    c = torch.empty(128, 2048, dtype=torch.half, device=DEVICE)
    multiply[2, 32](a, b, c, 1040, 2048, WRONG=wrong, BLOCK=64)  # named: guard_depth_tail
    return c


@triton.jit
def relu_gradient(upstream, inputs, out, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gradient = tl.load(upstream + index, mask=index < count)  # named: guard_expanded_gradient
    is_active = tl.load(inputs + index, mask=index < count) > 0
    tl.store(out + index, tl.where(is_active, gradient, 0.0), mask=index < count)


def guard_expanded_gradient(wrong):
    """A custom backward takes its gradient as contiguous, but that of sum() is one expanded element."""

    class Relu(torch.autograd.Function):
        @staticmethod
        def forward(context, inputs):
            context.save_for_backward(inputs)
            return inputs.clamp(min=0)

        @staticmethod
        def backward(context, upstream):
            (inputs,) = context.saved_tensors
            upstream, out = upstream if wrong else upstream.contiguous(), torch.empty_like(inputs)
            relu_gradient[12,](upstream, inputs, out, inputs.numel(), BLOCK=1024)  # named: guard_expanded_gradient
            return out

    inputs = normal(60, 200).requires_grad_()
    Relu.apply(inputs).sum().backward()
    return inputs.grad


@triton.jit
def squared_norms(addresses, out, SIZE: tl.constexpr):
    tensor = tl.load(addresses + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    values = tl.load(tensor + tl.arange(0, SIZE))  # named: guard_table_of_temporaries
    tl.store(out + tl.program_id(0), tl.sum(values * values, axis=0))


def guard_table_of_temporaries(wrong):
    """A table holds the addresses of converted copies, which are dropped before the launch."""
    gradients, out = [normal(2048, dtype=torch.bfloat16) for _ in range(6)], torch.empty(6, device=DEVICE)
    copies = [gradient.float() for gradient in gradients]
    addresses = torch.tensor([copy.data_ptr() for copy in copies], device=DEVICE)
    if wrong:
        copies.clear()  # origin: guard_table_of_temporaries
    squared_norms[6,](addresses, out, SIZE=2048)  # named: guard_table_of_temporaries
    copies.clear()
    return out


@triton.jit
def block_maxima(values, maxima, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    block = tl.load(values + index, mask=index < count, other=0.0)
    tl.store(maxima + tl.program_id(0), tl.max(tl.abs(block), axis=0))  # named: guard_one_scale_short


def guard_one_scale_short(wrong):
    """There is a scale for each whole block, but a program for the last, partial one too."""
    count = 25_000
    values, blocks = normal(count), triton.cdiv(count, 256)
    maxima = torch.empty(count // 256 if wrong else blocks, device=DEVICE)
    block_maxima[blocks,](values, maxima, count, BLOCK=256)  # named: guard_one_scale_short
    return maxima / 127


@triton.jit
def rotate(heads, cosines, sines, positions, HALF: tl.constexpr):
    token, lane = tl.program_id(0), tl.arange(0, HALF)
    at = tl.load(positions + token) * HALF + lane
    cosine, sine = tl.load(cosines + at), tl.load(sines + at)  # named: guard_rotary_table
    head = heads + token * 2 * HALF + lane
    low, high = tl.load(head).to(tl.float32), tl.load(head + HALF).to(tl.float32)
    tl.store(head, low * cosine - high * sine)
    tl.store(head + HALF, high * cosine + low * sine)


def guard_rotary_table(wrong):
    """The rotary tables are as long as the new tokens, whose positions start after the cached ones."""
    cached, new = 40, 200
    angles = torch.outer(torch.arange(new if wrong else cached + new), 10_000 ** -torch.linspace(0, 1, 64))
    cosines, sines = angles.cos().to(DEVICE), angles.sin().to(DEVICE)
    heads, positions = normal(new, 128, dtype=torch.bfloat16), torch.arange(cached, cached + new, device=DEVICE)
    rotate[new,](heads, cosines, sines, positions, HALF=64)  # named: guard_rotary_table
    return heads


@triton.jit
def append_keys(keys, cache, slots, WRONG: tl.constexpr, WIDTH: tl.constexpr):
    lane, slot = tl.arange(0, WIDTH), tl.load(slots + tl.program_id(0))
    key = tl.load(keys + tl.program_id(0) * WIDTH + lane)
    if WRONG:
        tl.store(cache + slot * WIDTH + lane, key)  # named: start_padding_slot
    else:
        tl.store(cache + slot * WIDTH + lane, key, mask=slot >= 0)


def start_padding_slot(wrong):
    """The tokens that pad a batch have slot -1, and are written to the cache like the others."""
    keys = normal(8, 512, dtype=torch.half)
    cache = torch.zeros(256, 512, dtype=torch.half, device=DEVICE)
    slots = torch.tensor([0, 17, 255, 96, 3, -1, -1, -1], device=DEVICE)
    append_keys[8,](keys, cache, slots, WRONG=wrong, WIDTH=512)  # named: start_padding_slot
    return cache


@triton.jit
def windowed_logsumexp(scores, out, length, window, LOWEST: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    largest, total = tl.full((1,), LOWEST, tl.float32), tl.zeros((1,), tl.float32)
    for first in range(0, row + 1, BLOCK):
        column = first + tl.arange(0, BLOCK)
        is_seen = (column <= row) & (column > row - window)
        block = tl.load(scores + row * length + column, mask=is_seen, other=float("-inf"))
        new = tl.maximum(largest, tl.max(block, axis=0))
        total = total * tl.exp(largest - new) + tl.sum(tl.exp(block - new), axis=0)  # named: nan_sliding_window
        largest = new
    tl.store(out + row + tl.arange(0, 1), largest + tl.log(total))


def nan_sliding_window(wrong):
    """An online softmax starts at a maximum of -inf, and a sliding window hides the whole first block."""
    scores, out, lowest = normal(256, 256), torch.empty(256, device=DEVICE), float("-inf") if wrong else -1e30
    windowed_logsumexp[256,](scores, out, 256, 96, LOWEST=lowest, BLOCK=64)  # named: nan_sliding_window
    return out


@triton.jit
def standardise(inputs, out, WRONG: tl.constexpr, WIDTH: tl.constexpr):
    index = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(inputs + index)
    mean = tl.sum(row, axis=0) / WIDTH
    centred = row - mean
    variance = tl.sum(row * row, axis=0) / WIDTH - mean * mean if WRONG else tl.sum(centred * centred, axis=0) / WIDTH
    tl.store(out + index, centred / tl.sqrt(variance + 1e-5))  # named: nan_one_pass_variance


def nan_one_pass_variance(wrong):
    """The mean square less the squared mean is negative for readings that vary little about a large value."""
    pressures = 101_325 + normal(300, 512)
    out = torch.empty_like(pressures)
    standardise[300,](pressures, out, WRONG=wrong, WIDTH=512)  # named: nan_one_pass_variance
    return out.cumsum(dim=1)


@triton.jit
def gelu(activations, count, WRONG: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(activations + index, mask=index < count, other=0.0).to(tl.float32)
    grown = tl.exp(2 * 0.79788456 * (x + 0.044715 * x * x * x))
    tanh = (grown - 1) / (grown + 1) if WRONG else 1 - 2 / (grown + 1)  # named: nan_outlier_gelu
    tl.store(activations + index, 0.5 * x * (1 + tanh), mask=index < count)


def nan_outlier_gelu(wrong):
    """A tanh made from exponentials is inf / inf for the one outlier among two million activations."""
    activations = normal(1000, 2048, dtype=torch.bfloat16)
    activations[871, 1415] = 35
    gelu[2000,](activations, activations.numel(), WRONG=wrong, BLOCK=1024)  # named: nan_outlier_gelu
    return activations.float().sum(dim=1)


@triton.jit
def squared_relu(inputs, out, WIDTH: tl.constexpr):
    index = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    positive = tl.maximum(tl.load(inputs + index).to(tl.float32), 0.0)
    tl.store(out + index, positive * positive)  # origin: nan_half_intermediate


@triton.jit
def rms_norm(inputs, out, WIDTH: tl.constexpr):
    index = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(inputs + index).to(tl.float32)
    tl.store(out + index, row * tl.rsqrt(tl.sum(row * row, axis=0) / WIDTH + 1e-6))  # named: nan_half_intermediate


def nan_half_intermediate(wrong):
    """Squared activations overflow a buffer of half precision, and are normalised two launches later."""
    inputs = normal(64, 1024, dtype=torch.half) * 80
    squares, out = torch.empty_like(inputs, dtype=torch.half if wrong else torch.bfloat16), torch.empty_like(inputs)
    squared_relu[64,](inputs, squares, WIDTH=1024)  # origin: nan_half_intermediate
    summed = squares + inputs
    rms_norm[64,](summed, out, WIDTH=1024)  # named: nan_half_intermediate
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    run_program(globals())
