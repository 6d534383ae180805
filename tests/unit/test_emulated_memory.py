"""The forecast's memory, against a list of bytes."""

from random import Random

import pytest

from cudainfo.emulator.memory import Memory

SIZE, READABLE = 512, range(40, 400)


@pytest.mark.parametrize("seed", range(10))
def test_accesses_of_any_width_see_each_others_bytes(seed):
    random = Random(seed)
    real = random.randbytes(SIZE)
    memory = Memory(lambda at, size: real[at : min(at + size, READABLE.stop)] if at in READABLE else b"")
    expected = [byte if at in READABLE else None for at, byte in enumerate(real)]
    for widths in [(4, 8, 16)] * 20 + [(2, 4, 16)] * 20 + [(1, 2, 4, 8)] * 40:
        size = random.choice(widths)
        addresses = random.choices(range(0, SIZE, size), k=6)
        if random.random() < 0.3:
            numbers = [random.getrandbits(8 * size) if random.random() < 0.8 else None for _ in addresses]
            memory.write(addresses, size, numbers)
            for at, number in zip(addresses, numbers, strict=True):
                expected[at : at + size] = [None] * size if number is None else number.to_bytes(size, "little")
        parts = (expected[at : at + size] for at in addresses)
        assert memory.read(addresses, size) == [None if None in p else int.from_bytes(p, "little") for p in parts]
