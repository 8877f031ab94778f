"""Writes that leave either the old content or the new, whenever the process or the machine stops."""

import fcntl
import os
import uuid
from pathlib import Path


def write_atomic(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.write_bytes(content)
        sync(partial)
        partial.replace(path)
    except OSError as error:
        error.filename, error.filename2 = str(path), None
        raise
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


def write_new(path: Path, content: bytes, mode: int) -> bool:
    """Write a file that appears whole, unless anything has that name. Returns whether it was written."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(partial, path)  # unlike a rename, it never replaces
        except FileExistsError:
            return False
        except OSError:
            if not _rename_unless_taken(partial, path):
                return False
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)
    return True


def _rename_unless_taken(partial: Path, path: Path) -> bool:
    """For disks without hard links, such as a USB stick. Writers take turns by locking the folder."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if os.path.lexists(path):
            return False
        partial.rename(path)
        return True
    finally:
        os.close(folder)


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
