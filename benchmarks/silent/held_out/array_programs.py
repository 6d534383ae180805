"""Held-out, model-labelled silent errors in CuPy, each with a correct twin: python FILE NAME fault|twin."""

import cupy
import numpy
from results import DEVICE, run_program

RANDOM = numpy.random.default_rng(0)

MAGNITUDES = """
extern "C" __global__ void magnitudes(const double* pairs, double* out, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) out[i] = hypot(pairs[2 * i], pairs[2 * i + 1]);
}
"""

SINC = """
extern "C" __global__ void sinc_taps(const float* offsets, float* taps, int count, int has_limit) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    float x = 3.14159265f * offsets[i];
    taps[i] = has_limit && x == 0.0f ? 1.0f : sinf(x) / x;
}
"""


def guard_single_precision_signal(wrong):
    """A kernel for complex128 is given complex64, which is half as long."""
    samples = RANDOM.normal(size=5000) + 1j * RANDOM.normal(size=5000)
    signal = cupy.asarray(samples.astype(numpy.complex64 if wrong else numpy.complex128))
    out, kernel = cupy.empty(5000), cupy.RawKernel(MAGNITUDES, "magnitudes")
    kernel((20,), (256,), (signal, out, numpy.int32(5000)))  # named: guard_single_precision_signal
    return out


def guard_overlapping_frames(wrong):
    """Overlapping frames of a recording are counted as if each were only as long as the hop."""
    length, hop = 1024, 256
    audio = cupy.asarray(RANDOM.normal(size=16_000).astype(numpy.float32))
    window = cupy.asarray(numpy.hanning(length).astype(numpy.float32))
    count = audio.size // hop if wrong else (audio.size - length) // hop + 1
    frames = cupy.lib.stride_tricks.as_strided(audio, (count, length), (hop * audio.itemsize, audio.itemsize))
    windowed = frames * window  # named: guard_overlapping_frames
    return windowed.sum(axis=1)


def start_signed_pixels(wrong):
    """Bytes that were read as signed are the indices of a palette, so that the bright ones are negative."""
    pixels = cupy.asarray(RANDOM.integers(256, size=(120, 160), dtype=numpy.uint8))
    palette = cupy.asarray(numpy.linspace(0, 1, 256) ** 2.2)
    source = "int index = pixel; shade = palette[index]"
    look_up = cupy.ElementwiseKernel("T pixel, raw float64 palette", "float64 shade", source, "look_up")
    return look_up(pixels.view(numpy.int8) if wrong else pixels, palette)  # named: start_signed_pixels


def nan_centre_tap(wrong):
    """A CuPy kernel fills a PyTorch filter with sin(x) / x, which is 0 / 0 at the centre."""
    import torch

    offsets = torch.arange(-64, 65, device=DEVICE) / 4
    taps, kernel = torch.empty_like(offsets), cupy.RawKernel(SINC, "sinc_taps")
    arguments = (cupy.from_dlpack(offsets), cupy.from_dlpack(taps), numpy.int32(129), numpy.int32(not wrong))
    kernel((2,), (128,), arguments)  # named: nan_centre_tap
    return taps / taps.sum()


if __name__ == "__main__":
    run_program(globals())
