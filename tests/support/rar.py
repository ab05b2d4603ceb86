"""Small RAR files, with no compression. No free program writes the format."""

import hashlib
import struct
import zlib

SYMLINK, HARDLINK, COPY = 1, 4, 5


def _number(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _number(value >> 7)


def _counted(data):
    return _number(len(data)) + data


def _blake2sp(data):
    tree = {"fanout": 8, "depth": 2, "inner_size": 32}
    root = hashlib.blake2s(node_depth=1, last_node=True, **tree)
    for n in range(8):
        blocks = b"".join(data[at : at + 64] for at in range(64 * n, len(data), 512))
        root.update(hashlib.blake2s(blocks, node_offset=n, last_node=n == 7, **tree).digest())
    return root.digest()


def _block5(kind, fields, extra=b"", data=b"", flags=0):
    sizes = (_number(len(extra)) if extra else b"") + (_number(len(data)) if kind == 2 else b"")
    flags |= (1 if extra else 0) | (2 if kind == 2 else 0)
    header = _counted(bytes([kind, flags]) + sizes + fields + extra)
    return struct.pack("<I", zlib.crc32(header)) + header + data


def member5(name, data=b"", *, link=None, encrypted=False, blake2=False, piece=None):
    """`link` is a kind and a target. `piece` is the slice of `data` that this volume holds."""
    stored, extra, flags = data[piece or slice(None)], b"", 0
    if link:
        extra = _counted(bytes([5, link[0], 0]) + _counted(link[1].encode()))
    if encrypted:
        extra = _counted(bytes([1, 0, 0, 15]) + bytes(32))
    if blake2:
        extra = _counted(b"\2\0" + _blake2sp(data))
    if piece:
        flags = (0x8 if piece.start else 0) | (0x10 if piece.stop else 0)
    crc = struct.pack("<I", zlib.crc32(stored if flags & 0x10 else data))
    has_crc, crc = (b"\0", b"") if blake2 else (b"\4", crc)
    fields = has_crc + _number(len(data)) + _number(0o100644) + crc + b"\0\1"
    return _block5(2, fields + _counted(name.encode()), extra, stored, flags)


def rar5(*members, volume=None, has_next=False):
    about = {None: b"\0", 0: b"\1"}.get(volume) or bytes([3, volume])
    return b"Rar!\x1a\7\1\0" + _block5(1, about) + b"".join(members) + _block5(5, bytes([has_next]))


def _block4(kind, flags, fields=b""):
    header = struct.pack("<BHH", kind, flags, 7 + len(fields)) + fields
    return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header


def member4(name, data, flags=0):
    size, crc = len(data), zlib.crc32(data)
    fields = struct.pack("<IIBIIBBHI", size, size, 3, crc, 0, 29, 0x30, len(name), 0o100644)
    return _block4(0x74, 0x8000 | flags, fields + name.encode()) + data


def rar4(*members, volume=None, has_next=False):
    flags = {None: 0, 0: 0x101}.get(volume, 0x1)
    number = b"" if volume is None else struct.pack("<H", volume)
    end = _block4(0x7B, has_next | (0x8 if number else 0), number)
    return b"Rar!\x1a\7\0" + _block4(0x73, flags, bytes(6)) + b"".join(members) + end
