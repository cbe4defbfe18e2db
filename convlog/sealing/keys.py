"""Keys, and the one way in which bytes are sealed.

`CONVLOG_KEY` wraps the store's secret, which wraps each tenant's, which wraps each stream's. A key change gives the
store, each tenant and each stream a new secret, and keeps the earlier ones for reading what they sealed.
"""

import base64
import hmac
import os
import re
import secrets
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from convlog.errors import InvalidInputError, TamperedError, WrongKeyError

KEY_BYTES = 32
_NONCE_BYTES, _TAG_BYTES = 12, 16
_UNKEYED, _KEYED = b"\x00", b"\x01"
_NO_KEY = "none"  # in a list of keys

GivenKeys = str | bytes | Sequence[str | bytes | None]


class Key:
    """Seals bytes with AES-256-GCM and a random nonce, and hides names behind keyed hashes."""

    __slots__ = ("_cipher", "_hashing", "secret")

    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._cipher = AESGCM(hmac.digest(secret, b"seal", "sha256"))
        self._hashing = b""  # made on first use, since most keys never hash

    def seal(self, plain: bytes, bound_to: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, bound_to)

    def open(self, sealed: bytes, bound_to: bytes) -> bytes | None:
        """None unless this key sealed exactly these bytes for exactly this purpose."""
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], bound_to)
        except (InvalidTag, ValueError, TypeError):
            return None

    def peek(self, sealed: bytes) -> bytes:
        """Decrypt what `open` refused. Anyone may have changed the result, so it needs proof of another kind."""
        nonce = sealed[:_NONCE_BYTES].ljust(_NONCE_BYTES)
        cipher = Cipher(algorithms.AES(hmac.digest(self.secret, b"seal", "sha256")), modes.GCM(nonce))
        return cipher.decryptor().update(sealed[_NONCE_BYTES:-_TAG_BYTES])

    def hash(self, purpose: str, data: bytes) -> bytes:
        self._hashing = self._hashing or hmac.digest(self.secret, b"hash", "sha256")
        return hmac.digest(self._hashing, purpose.encode() + b"\0" + data, "sha256")[:16]


def new_secret() -> bytes:
    return os.urandom(KEY_BYTES)


def new_id() -> int:
    """An opaque, positive 63-bit id. The store refuses the rare repeat, and the writer then draws again."""
    return secrets.randbelow(2**63 - 1) + 1


def generate_key() -> str:
    """A new value for `CONVLOG_KEY`."""
    return base64.urlsafe_b64encode(new_secret()).decode()


def parse_key(key: str | bytes) -> bytes:
    if isinstance(key, bytes) and len(key) == KEY_BYTES:
        return key
    text = (key.decode("latin-1") if isinstance(key, bytes) else str(key)).strip()
    if re.fullmatch(r"[0-9a-fA-F]{64}", text):
        return bytes.fromhex(text)
    if re.fullmatch(r"[\w+/-]{43}=?", text, re.ASCII):
        return base64.urlsafe_b64decode(text[:43] + "=")
    raise InvalidInputError("the key must be 32 random bytes, in base64 or hex; `convlog keygen` makes one")


def parse_keys(given: GivenKeys | None) -> list[bytes | None]:
    """One key, or several in a list or with commas between them. Beside a real key, None or "none" stands for none."""
    if given is None:
        return [None]
    listed: Sequence[str | bytes | None] = [given] if isinstance(given, bytes) else str(given).split(",")
    listed = given if isinstance(given, list | tuple) else listed
    parsed = [None if each is None or str(each).strip() == _NO_KEY else parse_key(each) for each in listed]
    if not any(parsed):
        raise InvalidInputError("a list of keys needs at least one real key; `convlog keygen` makes one")
    return parsed


def wrapper(key: bytes | None) -> Key:
    return Key(key or bytes(KEY_BYTES))


def wrap(secret: bytes, key: bytes | None) -> bytes:
    """The store's secrets as they are stored. With no key they are sealed under zeros, which still shows corruption."""
    mode = _KEYED if key else _UNKEYED
    return mode + wrapper(key).seal(secret, b"store" + mode)


def unwrap(wrapped: bytes, key: bytes | None) -> bytes:
    mode = wrapped[:1]
    if mode == _KEYED and not key:
        raise WrongKeyError("this store is sealed with a key; set CONVLOG_KEY or pass key=")
    if mode == _UNKEYED and key:
        raise WrongKeyError("a key was given, but this store was written without one; check the URL, or give no key")
    secret = wrapper(key).open(wrapped[1:], b"store" + mode)
    if secret is None:
        raise WrongKeyError("the key is not this store's key") if key else TamperedError("its secret was changed")
    return secret


def fitting(wrapped: bytes, given: Sequence[bytes | None]) -> bytes | None:
    """The one of these keys that unwraps the store's secrets or, if none does, the one whose refusal says most."""
    mode = wrapped[:1]
    alike = [key for key in given if bool(key) == (mode == _KEYED)] or given
    return next((key for key in alike if wrapper(key).open(wrapped[1:], b"store" + mode)), alike[0])
