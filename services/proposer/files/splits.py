"""Which tasks are held out."""

import hashlib
import re
import unicodedata
from collections.abc import Collection
from pathlib import PurePosixPath

from common.bus.messages import Split

HELD_OUT_SHARE = 0.1  # for test, and the same again for validation

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
    "eval": "test",
    "evaluation": "test",
}


def mbpp_split(task_id: str) -> Split | None:
    """The published splits. Ids 1 to 10 are the paper's examples, which belong in neither train nor test."""
    if not re.fullmatch(r"[0-9]{1,3}", task_id) or not 1 <= (number := int(task_id)) <= 974:
        return None
    return "train" if number > 600 else "test" if 11 <= number <= 510 else "validation"


def named_split(path: str) -> Split | None:
    """The split that a file's name or folder announces, as in `data/valid-00000-of-00001.parquet`."""
    for part in reversed(PurePosixPath(path.lower()).parts):
        for word in re.split(r"[-._ 0-9]+", part):
            if word in SPLIT_NAMES:
                return SPLIT_NAMES[word]
    return None


def position(task_id: str) -> float:
    """A number in [0, 1) that depends on the id alone. Changing it would leak every run's held-out tasks."""
    digest = hashlib.sha256(unicodedata.normalize("NFC", task_id).encode()).digest()
    return int.from_bytes(digest[:6], "big") / 2**48


def wording(prompt: str) -> str:
    """A digest that ignores case and spacing. What is split by it has no prompt in two splits."""
    plain = " ".join(unicodedata.normalize("NFKC", prompt).casefold().split())
    return hashlib.sha256(plain.encode(errors="replace")).hexdigest()


def hashed_split(task_id: str, published: Collection[Split] = ()) -> Split:
    """The split of a task that has none. A split that the source publishes itself takes no share."""
    place = position(task_id)
    split: Split = (
        "test" if place < HELD_OUT_SHARE else "validation" if place < 2 * HELD_OUT_SHARE else "train"
    )
    return "train" if split in published else split
