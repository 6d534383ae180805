"""Global memory or a block's shared memory, which is read and written for all lanes of a warp at once."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence

_LINE = 128
"""How many bytes of the real memory are unpacked at a time."""
_FORMATS = {1: "B", 2: "H", 4: "I"}
Numbers = Sequence[int | None]


class Memory(dict[int, int | None]):
    """Unsigned numbers by address, None where unknown. All have the size of the narrowest access so far, up to 4."""

    def __init__(self, read_initial: Callable[[int, int], bytes] = lambda _address, _size: b"") -> None:
        self._read_initial, self._unit = read_initial, 4

    def __missing__(self, address: int) -> int | None:
        start, unit = address - address % _LINE, self._unit
        line = self._read_initial(start, _LINE)
        numbers = struct.unpack_from(f"<{len(line) // unit}{_FORMATS[unit]}", line)
        for at, number in zip(range(start, start + _LINE, unit), numbers, strict=False):
            self.setdefault(at, number)
        if address not in self:
            # Readable memory need not start at a line.
            data = self._read_initial(address, unit)
            self[address] = int.from_bytes(data, "little") if len(data) == unit else None
        return self[address]

    def read(self, addresses: Sequence[int], size: int) -> list[int | None]:
        self._narrow_to(size)
        if size == self._unit:
            return list(map(self.__getitem__, addresses))
        half, bits = size // 2, 4 * size
        halves = zip(self.read(addresses, half), self.read([at + half for at in addresses], half), strict=True)
        return [None if low is None or high is None else high << bits | low for low, high in halves]

    def write(self, addresses: Sequence[int], size: int, numbers: Numbers) -> None:
        """Of several numbers for one address, the last stays."""
        self._narrow_to(size)
        if size == self._unit:
            self.update(zip(addresses, numbers, strict=True))
            return
        half, bits = size // 2, 4 * size
        low_bits = (1 << bits) - 1
        self.write(addresses, half, [number and number & low_bits for number in numbers])
        self.write([at + half for at in addresses], half, [number and number >> bits for number in numbers])

    def _narrow_to(self, size: int) -> None:
        if size < self._unit:
            wider, self._unit = self._unit, size
            self.write(list(self), wider, list(self.values()))
