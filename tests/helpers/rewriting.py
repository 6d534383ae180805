"""Rewrites real dumps into ones that no GPU at hand would make. It shares no code with the reader."""

import struct
from dataclasses import dataclass, replace

REGISTERS, IMAGE, DEVICES, CONTEXTS, SMS, GRIDS, BLOCKS, WARPS, LANES, MODULES, PREDICATES, METADATA = (
    0x80000000 + number for number in (5, 7, 9, 10, 11, 12, 13, 14, 15, 16, 17, 22)
)
GLOBAL_MEMORY, BACKTRACE, PARAMETERS, UNIFORM_REGISTERS = (0x80000000 + number for number in (2, 8, 18, 19))
HEADER = struct.Struct("<IIQQQQIIQQ")


@dataclass
class Section:
    name: int
    type: int
    flags: int
    address: int
    data: bytearray
    link: int
    info: int
    alignment: int
    entry_size: int
    hole: int = 0
    """Zeros after the data, which take no room on disk."""

    def offsets(self):
        return range(0, len(self.data), self.entry_size)

    def get(self, layout, offset):
        return struct.unpack_from(f"<{layout}", self.data, offset)[0]

    def put(self, layout, offset, value):
        struct.pack_into(f"<{layout}", self.data, offset, value)


@dataclass
class WarpEntry:
    grid: int
    block_x: int
    index: int
    table: Section
    offset: int
    lanes: Section

    @property
    def pc(self):
        return self.lanes.get("Q", 0)

    def move_to(self, pc):
        for offset in self.lanes.offsets():
            self.lanes.put("Q", offset, pc)

    def remove(self):
        self.table.put("I", self.offset + 12, 0)


class Dump:
    def __init__(self, path):
        data = path.read_bytes()
        self.header = bytearray(data[:64])
        table, count = struct.unpack_from("<Q12xH", data, 0x28)
        assert count, "extended section numbering is not rewritten"
        self.sections = [
            Section(name, kind, flags, address, bytearray(data[offset : offset + size]), *rest)
            for name, kind, flags, address, offset, size, *rest in HEADER.iter_unpack(data[table:][: count * 64])
        ]

    def of(self, kind):
        return [section for section in self.sections if section.type == kind]

    def warps(self):
        """For launches with one-dimensional blocks and grids."""
        for lanes in self.of(LANES):
            table = self.sections[lanes.link]
            blocks = self.sections[table.link]
            at = table.info * blocks.entry_size
            place = blocks.get("q", at), blocks.get("I", at + 8), lanes.get("I", 20) // 32
            yield WarpEntry(*place, table, lanes.info * table.entry_size, lanes)

    def of_lane(self, kind, warp, row):
        link = next(number for number, section in enumerate(self.sections) if section is warp.lanes)
        return next(section for section in self.of(kind) if (section.link, section.info) == (link, row))

    def set_register(self, warp, row, number, value, layout="I"):
        self.of_lane(REGISTERS, warp, row).put(layout, 4 * number, value)

    def resize(self, kind, size, filler=b"\0"):
        for section in self.of(kind):
            entries = (section.data[offset : offset + section.entry_size] for offset in section.offsets())
            section.data = bytearray(b"".join(entry[:size].ljust(size, filler) for entry in entries))
            section.entry_size = size

    def drop(self, kind):
        for section in self.of(kind):
            section.type = 0

    def add_devices_of(self, other):
        """Appends another dump's device, with all that hangs from it. The two must be of one GPU model."""
        ours, theirs = self.of(DEVICES)[0], other.of(DEVICES)[0]
        number = len(ours.offsets())
        ours.data += ours.data[: ours.entry_size]
        ours.put("I", number * ours.entry_size + 24, number)
        shift, names = len(self.sections), self.sections[struct.unpack_from("<H", self.header, 0x3E)[0]]
        their_names = other.sections[struct.unpack_from("<H", other.header, 0x3E)[0]].data
        for section in other.sections:
            copy = replace(section, link=section.link + shift, name=len(names.data))
            name = their_names[section.name :].partition(b"\0")[0]
            names.data += name.replace(b".dev0", b".dev%d" % number) + b"\0"
            if not section.link:
                copy = replace(copy, type=0, link=0, name=0, data=bytearray())
            elif other.sections[section.link] is theirs:
                copy.link, copy.info = self.sections.index(ours), number
            if section.type == CONTEXTS:
                for offset in copy.offsets():
                    copy.put("I", offset + 32, number)
            self.sections.append(copy)

    def set_driver(self, driver, cuda=(13, 0)):
        struct.pack_into("<4I", self.of(METADATA)[0].data, 8, driver, 0, *cuda)

    def set_cluster(self, block_x, new_x, index_x, dim_x):
        """Gives a block another blockIdx, clusterIdx and clusterDim."""
        places = ((table, at) for table in self.of(BLOCKS) for at in table.offsets())
        table, at = next((table, at) for table, at in places if table.get("I", at + 8) == block_x)
        for offset, value in ((8, new_x), (24, index_x), (40, dim_x)):
            table.put("I", at + offset, value)

    def reverse_sections(self):
        last = len(self.sections)
        self.sections[1:] = self.sections[:0:-1]
        for section in self.sections:
            section.link = section.link and last - section.link
        struct.pack_into("<H", self.header, 0x3E, last - struct.unpack_from("<H", self.header, 0x3E)[0])

    def save(self, path):
        table = bytearray()
        with path.open("wb") as file:
            file.write(self.header)
            for s in self.sections:
                place = (file.tell(), len(s.data) + s.hole, s.link, s.info)
                table += HEADER.pack(s.name, s.type, s.flags, s.address, *place, s.alignment, s.entry_size)
                file.write(s.data)
                if s.hole:
                    file.seek(s.hole, 1)
            header = bytearray(self.header)
            struct.pack_into("<Q", header, 0x28, file.tell())
            struct.pack_into("<H", header, 0x3C, len(self.sections))
            file.write(table)
            file.seek(0)
            file.write(header)
        return path
