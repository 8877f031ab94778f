"""A memory of fixed size for what has been seen, however large the things themselves are."""

import hashlib

from common.recent import Recent


class Seen:
    """Holds digests, and forgets the one that was added longest ago. Adding it again makes it young."""

    def __init__(self, most: int):
        self._digests: Recent[bytes, None] = Recent(most)

    def holds(self, *parts: object) -> bool:
        return _digest(parts) in self._digests

    def add(self, *parts: object) -> bool:
        """Whether it is new."""
        digest = _digest(parts)
        is_new = digest not in self._digests
        self._digests[digest] = None
        return is_new


def _digest(parts: tuple[object, ...]) -> bytes:
    whole = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        whole.update(len(data).to_bytes(8, "big"))
        whole.update(data)
    return whole.digest()[:16]
