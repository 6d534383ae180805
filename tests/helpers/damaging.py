"""Ways to damage the bytes of a file, and of the ELF files that dumps and cubins are."""

import struct

from rewriting import HEADER

_ABSURD = (0, 1, 2, 0x7F, 0xFF, 0xFF00, 0xFFFF, 1 << 20, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 63, (1 << 64) - 1)
_FIELDS = {"name": 0, "type": 4, "address": 16, "offset": 24, "size": 32, "link": 40, "info": 44, "entry_size": 56}
_WIDE = ("address", "offset", "size", "entry_size")


def put(data, offset, width, value):
    if offset + width <= len(data):
        data[offset : offset + width] = (value % (1 << 8 * width)).to_bytes(width, "little")


def flip_bytes(chance, data, span):
    for _ in range(chance.choice((1, 3, 10, 1 + len(span) // 20))):
        if (at := chance.choice(span)) < len(data):
            data[at] = chance.choice((0, 255, chance.randrange(256), data[at] ^ 1 << chance.randrange(8)))


def absurd_counts(chance, data, span):
    for _ in range(chance.choice((1, 2, 6))):
        width = chance.choice((2, 4, 4, 8))
        put(data, chance.choice(span[::width]), width, chance.choice(_ABSURD))


def overwrite(chance, data, span):
    """With one byte, noise, or other bytes of the same part, which makes twins of its entries."""
    size = chance.randint(1, min(len(span), 256)) if chance.random() < 0.8 else len(span)
    start, other = (chance.choice(span[: len(span) - size + 1 : 8]) for _ in range(2))
    fills = (b"\0" * size, b"\xff" * size, b"\x80" * size, chance.randbytes(size), bytes(data[other : other + size]))
    if start + size <= len(data):
        data[start : start + size] = chance.choice(fills).ljust(size, b"\0")


def cut(chance, data):
    del data[
        chance.choice((chance.randrange(80), chance.randrange(len(data) + 1), len(data) - chance.randrange(200))) :
    ]


def damage_bytes(chance, data):
    """For a file of any format."""
    data = bytearray(data)
    if chance.random() < 0.2:
        cut(chance, data)
    else:
        chance.choice((flip_bytes, absurd_counts, overwrite))(chance, data, range(len(data)))
    return data


class Elf:
    """Picks a kind of section before a section, or else nearly all damage would go to lanes' registers."""

    def __init__(self, data):
        self.data = bytes(data)
        self._table, count, names = struct.unpack_from("<Q12xHH", data, 0x28)
        self.headers = list(HEADER.iter_unpack(data[self._table : self._table + count * HEADER.size]))
        kinds = {}
        for number, (name, kind, *_) in enumerate(self.headers):
            start = self.headers[names][4] + name
            word = self.data[start : self.data.index(0, start)].split(b".")[1:2]
            kinds.setdefault((kind, *word), []).append(number)
        self._kinds = list(kinds.values())

    def damaged(self, chance):
        data = bytearray(self.data)
        ways = (self._contents,) * 10 + (self._size, self._size, self._link, self._link, self._field, self._field)
        for _ in range(chance.choice((1, 1, 2, 4, 12))):
            chance.choice(ways)(chance, data, self._section(chance))
        if (roll := chance.random()) < 0.05:
            chance.choice((flip_bytes, absurd_counts))(chance, data, range(64))
        elif roll < 0.1:
            cut(chance, data)
        return data

    def _section(self, chance):
        return chance.choice(chance.choice(self._kinds))

    def set(self, data, number, field, value):
        put(data, self._table + number * HEADER.size + _FIELDS[field], 8 if field in _WIDE else 4, value)

    def _contents(self, chance, data, number):
        offset, size = self.headers[number][4:6]
        if size:
            chance.choice((flip_bytes, absurd_counts, overwrite))(chance, data, range(offset, offset + size))

    def _size(self, chance, data, number):
        *_, offset, size, _, _, _, entry = self.headers[number]
        rest = len(data) - offset
        sizes = (0, size - 1, size - entry, size + entry, size // 2, rest - rest % (entry or 1), rest + 1, 1 << 40)
        self.set(data, number, "size", chance.choice(sizes))

    def _link(self, chance, data, number):
        """To itself, in a loop with its parent, or anywhere."""
        parent = self.headers[number][6]
        child, target = chance.choice(((number, number), (parent, number), (number, self._section(chance))))
        self.set(data, child, chance.choice(("link", "link", "info")), target)

    def _field(self, chance, data, number):
        field = chance.choice(list(_FIELDS))
        at = self._table + self._section(chance) * HEADER.size + _FIELDS[field]
        anothers = int.from_bytes(self.data[at : at + 8], "little")
        self.set(data, number, field, chance.choice((anothers, chance.choice(_ABSURD))))
