"""The federation's own certificate authority, and the certificates of the hub's services."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedpath.errors import StateError
from fedpath.files import read_bytes, write_atomic
from fedpath.messages.signing import PrivateKey, create_key, read_key

AUTHORITY_FILE = "authority.pem"
_AUTHORITY = "federation"


def create_authority(keys: Path) -> None:
    key = create_key(keys / "authority.key")
    draft = _draft(_AUTHORITY, key, days=20 * 365).add_extension(
        x509.BasicConstraints(ca=True, path_length=0), critical=True
    )
    _sign(draft, key, keys / AUTHORITY_FILE)


def issue_certificate(keys: Path, service: str, host: str) -> tuple[Path, Path]:
    """The files of a new certificate and its key. Sites trust the authority, so it may change."""
    key_file, certificate_file = keys / f"{service}.key", keys / f"{service}.pem"
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    draft = (
        _draft(service, create_key(key_file), days=2 * 365)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )
    _sign(draft, read_key(keys / "authority.key"), certificate_file)
    return certificate_file, key_file


def public_certificates(path: Path) -> str:
    """Nothing else of the file, which could also hold a key."""
    try:
        found = x509.load_pem_x509_certificates(read_bytes(path, StateError, 1))
    except ValueError:
        raise StateError(f"{path} holds no certificate. Give a PEM file.") from None
    return "".join(certificate.public_bytes(Encoding.PEM).decode() for certificate in found)


def _draft(subject: str, key: PrivateKey, days: int) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=_name(_AUTHORITY),
        subject_name=_name(subject),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=days),
    )


def _name(subject: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"fedpath {subject}")])


def _sign(draft: x509.CertificateBuilder, authority: PrivateKey, path: Path) -> None:
    write_atomic(path, draft.sign(authority, hashes.SHA384()).public_bytes(Encoding.PEM))
