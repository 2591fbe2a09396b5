"""Link one of LLVM's objects into an image. Objects are ELF and position-independent, whatever the system."""

from __future__ import annotations

import enum
import struct
from typing import NamedTuple

from newir.kernels.cpu.loader import ADDRESS, IMAGE_ALIGNMENT, Image

_FILE_HEADER = struct.Struct("<18xH20xQ12xHH")  # the machine, where the sections are, their number, that of their names
_SECTION = struct.Struct("<IIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_RELOCATION = struct.Struct("<QIIq")
_WORD = struct.Struct("<I")

_AARCH64 = 183
_PROGRAM_BITS, _SYMBOL_TABLE, _RELOCATIONS = 1, 2, 4  # kinds of section
_IS_WRITTEN, _IS_LOADED = 1, 2  # a section's flags
_STUB_BYTES = ADDRESS.size  # so each stub is equally far from its slot
_PAGE = 4096


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    offset: int
    size: int
    link: int  # of a symbol table: the section with its names
    info: int  # of relocations: the section that they change
    alignment: int


class _Symbol(NamedTuple):
    name: str
    section: int  # zero for an import
    value: int


class _Relocation(NamedTuple):
    """`place` is in the image."""

    place: int
    kind: int
    symbol: _Symbol
    addend: int


class _Kind(enum.IntEnum):
    """The relocations that LLVM makes for the small code model, by their names in each processor's ELF supplement."""

    X86_64_PC32 = 2
    X86_64_PLT32 = 4
    X86_64_GOTPCREL = 9
    X86_64_GOTPCRELX = 41
    X86_64_REX_GOTPCRELX = 42
    AARCH64_PREL32 = 261
    AARCH64_ADR_PREL_PG_HI21 = 275
    AARCH64_ADD_ABS_LO12_NC = 277
    AARCH64_LDST8_ABS_LO12_NC = 278
    AARCH64_JUMP26 = 282
    AARCH64_CALL26 = 283
    AARCH64_LDST16_ABS_LO12_NC = 284
    AARCH64_LDST32_ABS_LO12_NC = 285
    AARCH64_LDST64_ABS_LO12_NC = 286
    AARCH64_LDST128_ABS_LO12_NC = 299


_TO_SLOT = (_Kind.X86_64_GOTPCREL, _Kind.X86_64_GOTPCRELX, _Kind.X86_64_REX_GOTPCRELX)
#: The size in bytes of the unit in which an instruction counts an offset within a page.
_OFFSET_UNITS = {
    _Kind.AARCH64_ADD_ABS_LO12_NC: 1,
    _Kind.AARCH64_LDST8_ABS_LO12_NC: 1,
    _Kind.AARCH64_LDST16_ABS_LO12_NC: 2,
    _Kind.AARCH64_LDST32_ABS_LO12_NC: 4,
    _Kind.AARCH64_LDST64_ABS_LO12_NC: 8,
    _Kind.AARCH64_LDST128_ABS_LO12_NC: 16,
}


def link(elf: bytes, entry: str) -> Image:
    """The image is the object's code and constants, then a stub for each import, then the slots that the stubs read."""
    machine, table, count, section_names = _FILE_HEADER.unpack_from(elf)
    sections = [_Section(*_SECTION.unpack_from(elf, table + index * _SECTION.size)) for index in range(count)]
    symbols = _symbols(elf, sections)

    code = bytearray()
    starts: dict[int, int] = {}
    for index, section in enumerate(sections):
        if section.flags & _IS_LOADED and _string(elf, sections[section_names], section.name) != ".eh_frame":
            if section.kind != _PROGRAM_BITS or section.flags & _IS_WRITTEN or section.alignment > IMAGE_ALIGNMENT:
                raise NotImplementedError(f"{entry} has data that is writable, or aligned beyond a cache line")
            code += bytes(-len(code) % max(section.alignment, 1))
            starts[index] = len(code)
            code += _contents(elf, section)
    relocations = [
        _Relocation(starts[section.info] + offset, kind, symbols[symbol], addend)
        for section in sections
        if section.kind == _RELOCATIONS and section.info in starts
        for offset, kind, symbol, addend in _RELOCATION.iter_unpack(_contents(elf, section))
    ]

    imports = sorted({each.symbol.name for each in relocations if not each.symbol.section})
    code += bytes(-len(code) % ADDRESS.size)
    first_stub = len(code)
    first_slot = first_stub + _STUB_BYTES * len(imports)
    code += b"".join(_stub(machine, first_slot - first_stub) for _ in imports)
    code += bytes(ADDRESS.size * len(imports))
    for place, kind, symbol, addend in relocations:
        if symbol.section:
            assert kind not in _TO_SLOT
            target = starts[symbol.section] + symbol.value
        else:
            target = (first_slot if kind in _TO_SLOT else first_stub) + _STUB_BYTES * imports.index(symbol.name)
        (word,) = _WORD.unpack_from(code, place)
        _WORD.pack_into(code, place, _relocated(word, _Kind(kind), place, target + addend))

    function = next(symbol for symbol in symbols if symbol.name == entry)
    return Image(bytes(code), starts[function.section] + function.value, tuple(imports))


def _contents(elf: bytes, section: _Section) -> bytes:
    return elf[section.offset : section.offset + section.size]


def _string(elf: bytes, strings: _Section, offset: int) -> str:
    start = strings.offset + offset
    return elf[start : elf.index(0, start)].decode()


def _symbols(elf: bytes, sections: list[_Section]) -> list[_Symbol]:
    table = next(section for section in sections if section.kind == _SYMBOL_TABLE)
    return [
        _Symbol(_string(elf, sections[table.link], name), section, value)
        for name, section, value in _SYMBOL.iter_unpack(_contents(elf, table))
    ]


def _stub(machine: int, distance: int) -> bytes:
    """Code that jumps to the address which is stored this many bytes after its start."""
    if machine == _AARCH64:
        return _WORD.pack(0x58000010 | distance // 4 << 5) + _WORD.pack(0xD61F0200)  # ldr x16, slot; br x16
    return b"\xff\x25" + _WORD.pack(distance - 6) + b"\xcc\xcc"  # jmp [rip + ...]; padding


def _relocated(word: int, kind: _Kind, place: int, target: int) -> int:
    """The 32 bits at a place, made to refer to the target."""
    if kind in _OFFSET_UNITS:
        return word | target % _PAGE // _OFFSET_UNITS[kind] << 10
    if kind in (_Kind.AARCH64_JUMP26, _Kind.AARCH64_CALL26):
        return word | (target - place) // 4 % 2**26
    if kind is _Kind.AARCH64_ADR_PREL_PG_HI21:
        # ADRP would need the image to start on a page. ADR reaches a megabyte each way, from any address.
        distance = target - target % _PAGE - place
        if abs(distance) >= 2**20:
            raise NotImplementedError("a kernel is larger than a megabyte")
        high, low = divmod(distance % 2**21, 4)
        return 0x10000000 | low << 29 | high << 5 | word & 0x1F
    return (target - place) % 2**32
