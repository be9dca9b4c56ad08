"""Mutual TLS between processes that know one secret, which itself is never sent.

Each derives the same certificate authority from the secret, and issues itself a certificate from that. Anyone
who can connect gets a certificate to test guesses against, so the derivation is slow.
"""

import secrets
import ssl
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

PEER_NAME = "thinkrelay-peer"  # Every certificate names this, whatever its holder's address.
_AUTHORITY_NAME = "thinkrelay-authority"
_SALT = b"thinkrelay link secret 1"  # It is fixed, since the two ends share nothing but the secret.
_KEY_BYTES = 31  # Any such number is below the curve's order.
_PEM, _PKCS8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8


@dataclass(frozen=True)
class Credentials:
    """What one process makes of a secret. The certificates are PEM."""

    authority: bytes
    certificate: bytes
    key: ec.EllipticCurvePrivateKey = field(repr=False)
    # This stands for the secret where the TLS is someone else's. It gives away neither the secret nor a key.
    token: str = field(repr=False)

    def key_pem(self) -> bytes:
        return self.key.private_bytes(_PEM, _PKCS8, serialization.NoEncryption())

    def context(self, *, server: bool) -> ssl.SSLContext:
        """Make a context that admits only a peer with the same secret. A client asks for `PEER_NAME`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=self.authority.decode())
        password = secrets.token_hex().encode()  # `ssl` reads a key only from a file.
        locked = self.key.private_bytes(_PEM, _PKCS8, serialization.BestAvailableEncryption(password))
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(self.certificate + locked)
            context.load_cert_chain(file.name, password=password)
        return context


@cache
def derive(secret: str) -> Credentials:
    """Derive this process's credentials, which takes 32 MiB and about 0.3 s. Outer whitespace is ignored."""
    scrypt = Scrypt(_SALT, length=2 * _KEY_BYTES, n=2**15, r=8, p=3)
    derived = scrypt.derive(secret.strip().encode(errors="surrogateescape"))
    authority_key = ec.derive_private_key(int.from_bytes(derived[:_KEY_BYTES]) + 1, ec.SECP256R1())
    key = ec.generate_private_key(ec.SECP256R1())
    return Credentials(
        authority=_issue(_AUTHORITY_NAME, authority_key, authority_key),
        certificate=_issue(PEER_NAME, key, authority_key),
        key=key,
        token=derived[_KEY_BYTES:].hex(),
    )


def _issue(name: str, key: ec.EllipticCurvePrivateKey, authority_key: ec.EllipticCurvePrivateKey) -> bytes:
    """Sign a certificate that is valid whatever the machines' clocks say."""
    certificate = (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
        .issuer_name(x509.Name.from_rfc4514_string(f"CN={_AUTHORITY_NAME}"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime(1970, 1, 1, tzinfo=UTC))
        .not_valid_after(datetime(9999, 12, 31, tzinfo=UTC))
        .add_extension(x509.BasicConstraints(ca=key is authority_key, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    return certificate.public_bytes(_PEM)
