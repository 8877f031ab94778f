"""A node's identity: the RSA key in `swarm.pem`, the same file that RL Swarm and libp2p use.

Despite its name the file is a protobuf: field 1 is the key's type (0 for RSA), field 2 the key in DER.
"""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import base58
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

_RSA = b"\x08\x00\x12"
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
        if not isinstance(key, rsa.RSAPublicKey) or key.key_size < 2048:
            return False
        key.verify(signature, content, padding.PKCS1v15(), hashes.SHA256())
    except (ValueError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def load_identity(path: Path) -> Identity:
    key = serialization.load_der_private_key(path.read_bytes()[5:], None)
    assert isinstance(key, rsa.RSAPrivateKey)
    return Identity(path, key)


def open_identity(path: Path) -> Identity:
    """The identity at `path`, which is created if there is none."""
    if not path.exists():
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.DER,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        path.write_bytes(_wrap(key))
    return load_identity(path)


def _wrap(key: bytes) -> bytes:
    return _RSA + bytes([len(key) & 0x7F | 0x80, len(key) >> 7]) + key
