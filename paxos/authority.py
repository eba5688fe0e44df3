"""A cluster's certificate authority, kept in a folder."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from paxos import trust
from paxos.limits import MAX_REVOKED_BYTES
from paxos.tls import AUTHORITY, CERTIFICATE, KEY, REVOKED, Permit, read_revoked

AUTHORITY_DAYS = 3650
PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, folder: Path) -> None:
        self._trusted = path = folder / AUTHORITY
        if path.exists():
            self.key = _load_key(folder)
            # During a change of authority the file lists the old one too.
            listed = x509.load_pem_x509_certificates(path.read_bytes())
            ours = [each for each in listed if each.public_key() == self.key.public_key()]
            if not ours:
                raise ValueError(f"{folder / KEY} is not the authority's key")
            self.certificate = max(ours, key=lambda each: each.not_valid_after_utc)
            return
        self.key = _key(folder)
        # Named after its key, so that no two authorities are mistaken for each other.
        digest = x509.SubjectKeyIdentifier.from_public_key(self.key.public_key()).digest
        name = f"paxos authority {digest[:4].hex()}"
        self.certificate = (
            _begin(name, self.key, AUTHORITY_DAYS, authority=True)
            .issuer_name(_subject(name))
            .sign(self.key, hashes.SHA256())
        )
        _write(path, self.certificate.public_bytes(PEM))

    def issue(
        self, folder: Path, permit: Permit, hosts: list[x509.GeneralName], days: int
    ) -> x509.Certificate:
        """A renewal keeps the key, so that it changes one file and is never seen half done."""
        uses = [ExtendedKeyUsageOID.CLIENT_AUTH]
        if permit.role == "node":  # and so no client can pose as a node to another client
            uses.append(ExtendedKeyUsageOID.SERVER_AUTH)
        names = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(permit.uri), *hosts])
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        certificate = (
            _begin(folder.name, _key(folder), days, authority=False)
            .issuer_name(self.certificate.subject)
            .add_extension(names, critical=False)
            .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
            .add_extension(issuer, critical=False)
            .sign(self.key, hashes.SHA256())
        )
        # A file that lists us is left alone: it may list the other side of a change of authority.
        if self.certificate not in trusted_by(folder):
            _write(folder / AUTHORITY, self._trusted.read_bytes())
        _write(folder / CERTIFICATE, certificate.public_bytes(PEM))
        return certificate


class Revocations:
    """The certificates that are shut out. Each folder under `root` keeps the whole list."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listed: dict[bytes, x509.Certificate] = {}
        for path in sorted(root.glob(f"*/{REVOKED}")):
            try:
                self.add(*read_revoked(path))
            except ValueError as error:
                raise ValueError(f"in {path.parent}, {error}") from None

    def add(self, *certificates: x509.Certificate) -> None:
        self._listed |= {trust.key_of(each): each for each in certificates}

    def discard_key(self, folder: Path) -> bool:
        """Remove a holder's key if it is revoked, since no certificate for it would be let in."""
        if not (folder / KEY).exists():
            return False
        key = _load_key(folder).public_key()
        revoked = any(each.public_key() == key for each in self._listed.values())
        if revoked:
            (folder / KEY).unlink()
        return revoked

    def save(self) -> None:
        pem = b"".join(each.public_bytes(PEM) for each in self._listed.values())
        if len(pem) > MAX_REVOKED_BYTES:
            raise ValueError(f"{REVOKED} would be over {MAX_REVOKED_BYTES:,} bytes")
        for path in self._root.glob(f"*/{AUTHORITY}") if pem else ():
            _write(path.with_name(REVOKED), pem)


def trusted_by(folder: Path) -> list[x509.Certificate]:
    try:
        return trust.parse((folder / AUTHORITY).read_bytes())
    except (FileNotFoundError, ValueError):
        return []


def _begin(name: str, key: Any, days: int, authority: bool) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=not authority,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # other machines' dates may lag
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _key(folder: Path) -> Any:
    if not (folder / KEY).exists():
        folder.mkdir(0o700, exist_ok=True)
        key = ec.generate_private_key(ec.SECP256R1())
        form = serialization.PrivateFormat.PKCS8
        _write(folder / KEY, key.private_bytes(PEM, form, serialization.NoEncryption()))
    return _load_key(folder)


def _load_key(folder: Path) -> Any:
    return serialization.load_pem_private_key((folder / KEY).read_bytes(), password=None)


def _write(path: Path, data: bytes) -> None:
    new = path.with_suffix(".new")
    with open(new, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if os.geteuid() == 0:  # The folder may have been handed to the user that runs the node.
            owner = path.parent.stat()
            os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)
