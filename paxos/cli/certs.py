"""`paxos certs`: an authority, and a folder of certificates for each node and client."""

import ipaddress
import os
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from paxos.limits import MAX_KEY_BYTES, MAX_NAME_CHARS
from paxos.tls import AUTHORITY, CERTIFICATE, KEY, Permit, TLSError

AUTHORITY_FOLDER = "authority"
AUTHORITY_DAYS = 3650
LOOPBACK = "localhost,127.0.0.1,::1"
PEM = serialization.Encoding.PEM

# Who a certificate is for: its folder's name, its role, and a node's hosts.
Holder = tuple[str, Permit, list[x509.GeneralName]]


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--node",
    "nodes",
    metavar="NAME=HOST,...",
    multiple=True,
    help="A node, with every host name or IP address by which it is dialled.",
)
@click.option(
    "--client",
    "clients",
    metavar="NAME=ROLE[:PREFIX]",
    multiple=True,
    help="An admin, a writer or a reader. The last two can be confined to a key prefix.",
)
@click.option(
    "--days",
    type=click.IntRange(1, AUTHORITY_DAYS),
    default=365,
    show_default=True,
    help="How long the certificates last.",
)
def certs(folder: Path, nodes: tuple[str, ...], clients: tuple[str, ...], days: int) -> None:
    """Make or renew certificates: FOLDER/NAME is that holder's --tls-dir.

    The authority is made on the first run, in FOLDER/authority. With no --node or --client,
    the holders are nodes a, b and c on loopback, and one admin.

    \b
    Example:
      paxos certs tls --node a=10.0.0.1 --node b=10.0.0.2 --node c=10.0.0.3 \\
          --client ops=admin --client shop=writer:shop/
    """
    if not nodes and not clients:
        nodes, clients = tuple(f"{name}={LOOPBACK}" for name in "abc"), ("admin=admin",)
    holders = [*map(_node, nodes), *map(_client, clients)]
    names = [name for name, _, _ in holders]
    if len(set(names)) < len(names):
        raise click.UsageError("each node and client needs a name of its own")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    try:
        authority = Authority(folder / AUTHORITY_FOLDER)
        for name, permit, hosts in holders:
            expiry = authority.issue(folder / name, permit, hosts, days).not_valid_after_utc
            click.echo(f"{folder / name}: {permit.uri}, until {expiry:%Y-%m-%d}")
    except (ValueError, TypeError) as error:
        raise click.ClickException(f"a key or certificate in {folder} is unfit: {error}") from None


class Authority:
    def __init__(self, folder: Path) -> None:
        path = folder / AUTHORITY
        if path.exists():
            self.key = _load_key(folder)
            self.certificate = x509.load_pem_x509_certificate(path.read_bytes())
            if self.certificate.public_key() != self.key.public_key():
                raise ValueError(f"{folder / KEY} is not the authority's key")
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
        _write(folder / AUTHORITY, self.certificate.public_bytes(PEM))
        _write(folder / CERTIFICATE, certificate.public_bytes(PEM))
        return certificate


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
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)


def _split(text: str, option: str, shape: str) -> tuple[str, str]:
    name, _, rest = text.partition("=")
    fit = re.fullmatch(r"\w[\w.-]*", name, re.ASCII) and len(name) <= MAX_NAME_CHARS
    if not fit or not rest or name == AUTHORITY_FOLDER:
        raise click.UsageError(
            f"{option} takes NAME={shape}, where NAME is a plain word other than "
            f"{AUTHORITY_FOLDER}; got {text!r}"
        )
    return name, rest


def _node(text: str) -> Holder:
    name, hosts = _split(text, "--node", "HOST,...")
    return name, Permit("node"), [_host(host) for host in hosts.split(",")]


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        if re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", host, re.ASCII):
            return x509.DNSName(host)
        raise click.UsageError(f"{host!r} is not a host: give a name or an IP, no port") from None


def _client(text: str) -> Holder:
    name, rest = _split(text, "--client", "ROLE[:PREFIX]")
    role, colon, prefix = rest.partition(":")
    try:
        # An unset shell variable must not widen a certificate to every key.
        if colon and not 0 < len(prefix.encode()) <= MAX_KEY_BYTES:
            raise TLSError(f"a prefix has 1 to {MAX_KEY_BYTES} bytes")
        if role == "node":
            raise TLSError("a node's certificate is made with --node")
        return name, Permit.from_uris([Permit(role, prefix).uri]), []
    except (TLSError, UnicodeError) as error:
        raise click.UsageError(f"--client {text!r}: {error}") from None
