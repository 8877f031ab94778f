"""A node's identity: the RSA key in `swarm.pem`, the same file that RL Swarm and libp2p use.

Despite its name the file is a protobuf: field 1 is the key's type (0 for RSA), field 2 the key in DER.
Nothing here ever replaces a file, whatever it holds: a lost key cannot be made again.
"""

import hashlib
import os
import shlex
import stat
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import base58
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from common.errors import BadInput, WaggleError
from common.runs.atomic import write_new
from common.runs.folder import IDENTITY_FILE

if TYPE_CHECKING:
    from common.config.swarm import SwarmConfig

MIN_BITS, MAX_BITS = 2048, 4096
MAX_FILE_BYTES = 2**14

_RSA = b"\x08\x00\x12"
_OTHER_KINDS = {b"\x08\x01\x12": "Ed25519", b"\x08\x02\x12": "secp256k1", b"\x08\x03\x12": "ECDSA"}
_SHA_256 = b"\x12\x20"


@dataclass(frozen=True)
class Identity:
    path: Path
    key: rsa.RSAPrivateKey = field(repr=False)

    @cached_property
    def public_key(self) -> bytes:
        return self.key.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )

    @cached_property
    def peer_id(self) -> str:
        return peer_id_of(self.public_key)

    def sign(self, content: bytes) -> bytes:
        return self.key.sign(content, padding.PKCS1v15(), hashes.SHA256())


def peer_id_of(public_key: bytes) -> str:
    return base58.b58encode(_SHA_256 + hashlib.sha256(_wrap(public_key)).digest()).decode()


def is_peer_id(text: object) -> bool:
    """Whether it is a base58 multihash, as libp2p's peer ids are for any type of key."""
    if not isinstance(text, str) or not 40 <= len(text) <= 60 or not (text.isascii() and text.isalnum()):
        return False
    try:
        raw = base58.b58decode(text)
    except ValueError:
        return False
    return raw[0] in (0x00, 0x12) and raw[1] == len(raw) - 2


def is_signed_by(public_key: bytes, signature: bytes, content: bytes) -> bool:
    if len(public_key) > 600:  # larger than RSA-4096, and slow to check
        return False
    try:
        key = serialization.load_der_public_key(public_key)
        if not isinstance(key, rsa.RSAPublicKey) or key.key_size < MIN_BITS:
            return False
        key.verify(signature, content, padding.PKCS1v15(), hashes.SHA256())
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def identity_path(swarm: "SwarmConfig", run_dir: Path) -> Path:
    """The default is not written into the config, so that it moves with the run folder."""
    return Path(swarm.identity) if swarm.identity else run_dir / IDENTITY_FILE


def load_identity(path: Path) -> Identity:
    """The identity in the file at `path`, or a BadInput that says what is there instead."""
    return Identity(path, _parse(_read(path), path))


def open_identity(path: Path) -> Identity:
    """The identity at `path`, which is created if nothing at all is there."""
    if not os.path.lexists(path):
        create_identity(path)  # whoever loses a race takes the winner's
    return load_identity(path)


def create_identity(path: Path) -> bool:
    """Write a new key at `path`, unless something is there. Returns whether it did."""
    return _write(path, _wrap(_private_der(rsa.generate_private_key(65537, MIN_BITS))))


def copy_identity(identity: Identity, destination: Path) -> bool:
    """Copy the file, unless something is at `destination`, and read the copy back. Returns whether it did."""
    if not _write(destination, content := _read(identity.path)):
        return False
    if _read(destination) != content or load_identity(destination).peer_id != identity.peer_id:
        raise WaggleError(f"The copy in {destination} differs from {identity.path}. Try another disk.")
    return True


def _write(path: Path, content: bytes) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return write_new(path, content, mode=0o400)
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror
        raise BadInput(f"Cannot write an identity at {path}: {cause}. Choose another place.") from None


def _read(path: Path) -> bytes:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise BadInput(
                f"{path} is a folder, not an identity file. Name the file, such as {path / IDENTITY_FILE}. "
                "(Docker makes such a folder when it is told to mount a file that does not exist.)"
            )
        if not stat.S_ISREG(mode):
            raise BadInput(f"{path} is a pipe or a device. Name an identity file.")
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES)
    except FileNotFoundError:
        if path.is_symlink():
            raise BadInput(
                f"{path} is a link to {os.readlink(path)}, which does not exist. Put the identity back "
                "there, or remove the link to get a new identity."
            ) from None
        raise BadInput(
            f"There is no identity at {path}. Check the path, or make one with `waggle identity create`."
        ) from None
    except PermissionError:
        raise BadInput(
            f"You may not read the identity {path}. If Docker or sudo wrote it, take it over: "
            f"sudo chown $USER {shlex.quote(str(path))}"
        ) from None
    except OSError as error:
        raise BadInput(f"Cannot read the identity {path}: {error.strerror}. Check the path.") from None


def _parse(content: bytes, path: Path) -> rsa.RSAPrivateKey:
    def unusable(what: str, fix: str = "Restore it from a backup") -> BadInput:
        return BadInput(
            f"The identity file {path} {what}. {fix}, or move it away to get a new identity. "
            "It has not been changed."
        )

    other = "Name a swarm.pem that Waggle or RL Swarm wrote"
    if not content.strip():
        raise unusable("is empty")
    if b"-----BEGIN " in content:
        raise unusable("is PEM text, and a swarm.pem is binary despite its name", other)
    if kind := _OTHER_KINDS.get(content[:3]):
        raise unusable(f"holds a libp2p key of type {kind}, and a swarm needs RSA", other)
    if not content.startswith(_RSA[: len(content)]):
        raise unusable("is damaged, or is another kind of file")
    der = content[5:]
    if not der or len(der) < (content[3] & 0x7F) + (content[4] << 7):
        raise unusable(f"is cut short, at {len(content)} bytes")
    try:
        key = serialization.load_der_private_key(der, None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    # The library reads more forms than the daemon does, which takes only this one.
    if not isinstance(key, rsa.RSAPrivateKey) or content != _wrap(_private_der(key)):
        raise unusable("is damaged, as happens when it is edited or copied as text")
    if not MIN_BITS <= key.key_size <= MAX_BITS:
        raise unusable(f"holds a key of {key.key_size} bits, and peers take {MIN_BITS} to {MAX_BITS}", other)
    return key


def _private_der(key: rsa.RSAPrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.DER,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def _wrap(key: bytes) -> bytes:
    return _RSA + bytes([len(key) & 0x7F | 0x80, len(key) >> 7]) + key
