"""Hivemind's encoding of a key's entries, read so that one bad entry costs only itself.

Hivemind's own reader gives up on the whole key, and its `get` then never returns.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgpack

DIGEST_BYTES = 8
MAX_SUBKEY_CHARACTERS = 128
MAX_ENTRIES = 512  # read from one answer

_MAX_DIGESTS = 4096
_DICTIONARY = 0x50  # the msgpack extension type
_HEADER_BYTES = {b"\xc4": 2, b"\xc5": 3, b"\xc6": 5}  # of msgpack's three sizes of bytes


class Stored(NamedTuple):
    subkey: str
    value: bytes
    expires: float
    digest: bytes  # of the subkey and the value


def stored(subkey: str, value: bytes, expires: float) -> Stored:
    digest = hashlib.sha256(msgpack.packb(subkey))
    digest.update(value)
    return Stored(subkey, value, expires, digest.digest()[:DIGEST_BYTES])


def read_entry(subkey: object, packed: object, expires: object) -> Stored | None:
    """Waggle and RL Swarm both store bytes under a text. Anything else is left out, without being decoded."""
    if not (isinstance(subkey, str) and len(subkey) <= MAX_SUBKEY_CHARACTERS and isinstance(packed, bytes)):
        return None
    if not (isinstance(expires, int | float) and math.isfinite(expires)):
        return None
    header = _HEADER_BYTES.get(packed[:1])
    if header is None or int.from_bytes(packed[1:header], "big") != len(packed) - header:
        return None
    return stored(subkey, packed[header:], float(expires))


def read_subkey(packed: bytes) -> object:
    return _unpack(packed) if len(packed) <= 4 * MAX_SUBKEY_CHARACTERS else None


def read_entries(packed: bytes) -> list[Stored]:
    match _unpack(packed):
        case msgpack.ExtType(code=code, data=data) if code == _DICTIONARY:
            match _unpack(data):
                case [_, _, list(rows)]:
                    triples = (row for row in rows[:MAX_ENTRIES] if isinstance(row, list) and len(row) == 3)
                    return [entry for row in triples if (entry := read_entry(*row))]
    return []


def pack_entries(entries: Sequence[Stored]) -> bytes:
    rows = [[entry.subkey, msgpack.packb(entry.value), entry.expires] for entry in entries]
    latest = max(entry.expires for entry in entries)
    return bytes(msgpack.packb(msgpack.ExtType(_DICTIONARY, msgpack.packb([math.inf, latest, rows]))))


def pack_digests(digests: Iterable[bytes]) -> bytes:
    return b"W" + b"".join(digests)


def read_digests(packed: bytes) -> set[bytes] | None:
    if not packed.startswith(b"W"):
        return None
    end = min(len(packed), _MAX_DIGESTS * DIGEST_BYTES)
    return {packed[start : start + DIGEST_BYTES] for start in range(1, end, DIGEST_BYTES)}


def _unpack(packed: bytes) -> object:
    try:
        return msgpack.unpackb(packed, max_array_len=2**16, max_map_len=0)
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException):
        return None
