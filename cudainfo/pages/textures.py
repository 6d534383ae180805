"""The arrays, textures and surfaces pages. Names are those of cuda.h, without their prefixes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cudainfo.analysis.snapshot import Snapshot
from cudainfo.model import Unavailable
from cudainfo.pages.allocations import OWNER_COLUMNS, gap_notes, recorded
from cudainfo.pages.declaration import ON_REQUEST, Column, Link, Page, Style


def _numbered(runs: Mapping[int, str]) -> dict[int, str]:
    return {first + at: name for first, names in runs.items() for at, name in enumerate(names.split())}


_FORMATS = _numbered(
    {
        0x01: "UNSIGNED_INT8 UNSIGNED_INT16 UNSIGNED_INT32",
        0x08: "SIGNED_INT8 SIGNED_INT16 SIGNED_INT32",
        0x10: "HALF",
        0x20: "FLOAT",
        0x50: "UNORM_INT_101010_2",
        0x91: "BC1_UNORM BC1_UNORM_SRGB BC2_UNORM BC2_UNORM_SRGB BC3_UNORM BC3_UNORM_SRGB BC4_UNORM BC4_SNORM",
        0x99: "BC5_UNORM BC5_SNORM BC6H_UF16 BC6H_SF16 BC7_UNORM BC7_UNORM_SRGB P010",
        0xA1: "P016 NV16 P210 P216 YUY2 Y210 Y216 AYUV Y410",
        0xB0: "NV12 Y416 Y444_PLANAR8 Y444_PLANAR10",
        0xC0: " ".join(f"{sign}NORM_INT{bits}X{count}" for sign in "US" for bits in (8, 16) for count in (1, 2, 4)),
    }
)
_ARRAY_FLAGS = _numbered({0: "LAYERED SURFACE_LDST CUBEMAP TEXTURE_GATHER DEPTH_TEXTURE COLOR_ATTACHMENT SPARSE"})
_ARRAY_FLAGS |= _numbered({7: "DEFERRED_MAPPING VIDEO_ENCODE_DECODE"})
_TEXTURE_FLAGS = _numbered({0: "READ_AS_INTEGER NORMALIZED_COORDINATES"})
_TEXTURE_FLAGS |= _numbered({4: "SRGB DISABLE_TRILINEAR_OPTIMIZATION SEAMLESS_CUBEMAP"})
_RESOURCE_TYPES = _numbered({0: "ARRAY MIPMAPPED_ARRAY LINEAR PITCH2D"})
_ADDRESS_MODES = _numbered({0: "WRAP CLAMP MIRROR BORDER"})
_FILTER_MODES = _numbered({0: "POINT LINEAR"})
_LAST_ARRAY_TYPE = 1
_READ_AS_INTEGER, _NORMALIZED_COORDINATES = 1, 2
_NO_ALLOCATION = Unavailable("no live allocation holds the texture's address")


def _name(names: Mapping[int, str], value: int) -> str:
    return names.get(value, hex(value))


def _enum_column(name: str, rank: int, help: str, names: Mapping[int, str], read: Callable[[Any], int]) -> Column:
    return Column(name, Style.TEXT, rank, help, lambda _, row: _name(names, read(row)), tuple(names.values()))


def _flags(names: Mapping[int, str], mask: int) -> str | None:
    return "|".join(names.get(bit, hex(1 << bit)) for bit in range(32) if mask >> bit & 1) or None


def _live(gpu: Snapshot, kind: str) -> Sequence[Any]:
    found = recorded(gpu, kind)
    return found.live(getattr(found.record, kind))


def _array_of(_: Snapshot, texture: Any) -> int | None:
    return int(texture.resource) if texture.resource_type <= _LAST_ARRAY_TYPE else None


def _allocation_of(gpu: Snapshot, texture: Any) -> int | Unavailable | None:
    if texture.resource_type <= _LAST_ARRAY_TYPE:
        return None
    holder = gpu.addresses.segment(texture.resource)
    return holder.device_pointer if holder else _NO_ALLOCATION


_STATUS = Column(
    "Status",
    Style.TEXT,
    10,
    "Unavailable where a dump's time does not tell",
    lambda gpu, row: recorded(gpu, "objects").status(row.life),
    ("Live",),
)

ARRAYS = Page(
    "arrays",
    "The CUDA arrays, mipmapped ones included.",
    lambda gpu: _live(gpu, "arrays"),
    (
        *OWNER_COLUMNS,
        Column("CUarray", Style.ADDRESS, 1, "Its handle", lambda _, array: array.handle),
        Column(
            "Dimensions", Style.TRIPLE, 1, "Width, height and depth; 0 where it has none", lambda _, a: a.dimensions
        ),
        Column("Format", Style.TEXT, 2, "Of each channel", lambda _, array: _name(_FORMATS, array.format)),
        Column("Channels", Style.NUMBER, 2, "In each element", lambda _, array: array.channels),
        Column("Flags", Style.TEXT, 3, "It was made with", lambda _, array: _flags(_ARRAY_FLAGS, array.flags)),
        Column("Mipmap Levels", Style.NUMBER, 4, "As asked for; 1 for a plain array", lambda _, array: array.levels),
        Column("Level Of", Style.ADDRESS, 5, "Its mipmapped array", lambda _, a: a.level_of, is_occasional=True),
        Column(
            "# Textures",
            Style.NUMBER,
            6,
            "Textures that read it",
            lambda gpu, array: sum(_array_of(gpu, each) == array.handle for each in _live(gpu, "textures")),
        ),
        Column(
            "# Surfaces",
            Style.NUMBER,
            6,
            "Surfaces on it",
            lambda gpu, array: sum(each.array == array.handle for each in _live(gpu, "surfaces")),
        ),
        _STATUS,
    ),
    gap_notes,
    identity=("CUarray",),
    named_by=("CUarray",),
    links={"Level Of": Link("arrays", {"CUarray": "Level Of"})},
    row_link="# Textures",
    label_columns=("CUarray",),
)

TEXTURES = Page(
    "textures",
    "The texture objects.",
    lambda gpu: _live(gpu, "textures"),
    (
        *OWNER_COLUMNS,
        Column("CUtexObject", Style.NUMBER, 1, "Its handle", lambda _, texture: texture.handle),
        _enum_column("Resource Type", 3, "What it reads", _RESOURCE_TYPES, lambda texture: texture.resource_type),
        Column("Resource", Style.ADDRESS, 1, "The array's handle, or the memory's address", lambda _, t: t.resource),
        Column("CUarray", Style.ADDRESS, ON_REQUEST, "The array, if it reads one", _array_of),
        Column("Allocation", Style.ADDRESS, ON_REQUEST, "Else the `Device Ptr` of the allocation", _allocation_of),
        Column(
            "Address Modes",
            Style.TEXT,
            2,
            "For x, y and z, as asked for",
            lambda _, texture: ",".join(_name(_ADDRESS_MODES, mode) for mode in texture.address_modes),
        ),
        _enum_column("Filter Mode", 2, "How it samples between elements", _FILTER_MODES, lambda t: t.filter_mode),
        Column(
            "Normalized Coords",
            Style.FLAG,
            4,
            "Whether coordinates run from 0 to 1",
            lambda _, texture: bool(texture.flags & _NORMALIZED_COORDINATES),
        ),
        Column(
            "Normalized Values",
            Style.FLAG,
            5,
            "Whether integer elements, if it has those, are read as floats from 0 to 1",
            lambda _, texture: not texture.flags & _READ_AS_INTEGER,
        ),
        Column("Flags", Style.TEXT, ON_REQUEST, "It was made with", lambda _, t: _flags(_TEXTURE_FLAGS, t.flags)),
        _STATUS,
    ),
    gap_notes,
    identity=("CUcontext", "CUtexObject"),
    counted_by="# Textures",
    links={
        **dict.fromkeys(("Resource", "CUarray"), Link("arrays", {"CUarray": "CUarray"}, otherwise="Allocation")),
        "Allocation": Link("allocations", {"Device Ptr": "Allocation"}),
    },
    row_link="Resource",
    label_columns=("CUtexObject",),
)

SURFACES = Page(
    "surfaces",
    "The surface objects.",
    lambda gpu: _live(gpu, "surfaces"),
    (
        *OWNER_COLUMNS,
        Column("CUsurfObject", Style.NUMBER, 1, "Its handle", lambda _, surface: surface.handle),
        Column("CUarray", Style.ADDRESS, 1, "The array that it reads and writes", lambda _, surface: surface.array),
        _STATUS,
    ),
    gap_notes,
    identity=("CUcontext", "CUsurfObject"),
    counted_by="# Surfaces",
    row_link="CUarray",
    label_columns=("CUsurfObject",),
)
