"""Keys, and records signed with them. A site's key is also its Flower node key."""

from base64 import b64decode, b64encode
from pathlib import Path
from typing import Self, TypeVar

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import ValidationError

from fedpath.errors import MessageError, StateError
from fedpath.files import read_bytes, write_atomic
from fedpath.records import Record

PrivateKey = ec.EllipticCurvePrivateKey
_ALGORITHM = ec.ECDSA(hashes.SHA256())

R = TypeVar("R", bound=Record)


def create_key(path: Path) -> PrivateKey:
    key = ec.generate_private_key(ec.SECP384R1())
    encoded = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_atomic(path, encoded, private=True)
    return key


def read_key(path: Path) -> PrivateKey:
    try:
        key = serialization.load_pem_private_key(read_bytes(path, StateError, 1), None)
    except ValueError:
        key = None
    if not isinstance(key, PrivateKey):
        raise StateError(f"{path} is not a fedpath key. Restore it from a backup.")
    require_private(path)
    return key


def require_private(path: Path) -> None:
    if path.stat().st_mode & 0o077:
        raise StateError(f"Other users can read or change {path}. Make it private with chmod 600.")


def public_pem(key: PrivateKey | ec.EllipticCurvePublicKey) -> str:
    public = key.public_key() if isinstance(key, PrivateKey) else key
    encoding, layout = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    return public.public_bytes(encoding, layout).decode()


def parse_public_key(pem: str) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not (isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP384R1)):
        raise MessageError("The public key is not an ECDSA P-384 key.")
    return key


class Signed(Record):
    body: str
    signature: str

    @classmethod
    def seal(cls, record: Record, key: PrivateKey) -> Self:
        body = record.model_dump_json()
        signature = key.sign(_signed_bytes(type(record), body), _ALGORITHM)
        return cls(body=body, signature=b64encode(signature).decode())

    def open(self, kind: type[R], sender_pem: str) -> R:
        try:
            parse_public_key(sender_pem).verify(
                b64decode(self.signature), _signed_bytes(kind, self.body), _ALGORITHM
            )
        except (InvalidSignature, ValueError):
            raise MessageError(f"the {kind.__name__} is not signed by its sender") from None
        return parse(kind, self.body)


def parse(kind: type[R], text: str | bytes) -> R:
    try:
        return kind.model_validate_json(text)
    except ValidationError:
        raise MessageError(
            f"the {kind.__name__} is malformed; do both sides run the same fedpath?"
        ) from None


def _signed_bytes(kind: type[Record], body: str) -> bytes:
    """Includes the kind, so that a signature on one kind of record is none on another."""
    return f"fedpath {kind.__name__}\n{body}".encode()
