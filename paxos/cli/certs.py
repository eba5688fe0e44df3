"""`paxos certs`: an authority, and a folder of certificates for each node and client."""

import ipaddress
import re
from datetime import UTC, datetime
from pathlib import Path

import click
from cryptography import x509

from paxos import trust
from paxos.authority import AUTHORITY_DAYS, Authority, Revocations, trusted_by
from paxos.limits import MAX_KEY_BYTES, MAX_NAME_CHARS
from paxos.tls import AUTHORITY, CERTIFICATE, REVOKED, Permit, TLSError, certificate_permit

AUTHORITY_FOLDER = "authority"
LOOPBACK = "localhost,127.0.0.1,::1"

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
    "--revoke",
    metavar="NAME|FILE",
    multiple=True,
    help="Shut out a holder, or the certificate in a file, by adding it to each revoked.pem.",
)
@click.option(
    "--days",
    type=click.IntRange(1, AUTHORITY_DAYS),
    default=365,
    show_default=True,
    help="How long the certificates last.",
)
def certs(
    folder: Path,
    nodes: tuple[str, ...],
    clients: tuple[str, ...],
    revoke: tuple[str, ...],
    days: int,
) -> None:
    """Make, renew or revoke certificates: FOLDER/NAME is that holder's --tls-dir.

    The authority is made on the first run, in FOLDER/authority. With no --node, --client or
    --revoke, the holders are nodes a, b and c on loopback, and one admin.

    \b
    Example:
      paxos certs tls --node a=10.0.0.1 --node b=10.0.0.2 --node c=10.0.0.3 \\
          --client ops=admin --client shop=writer:shop/
    """
    if not nodes and not clients and not revoke:
        nodes, clients = tuple(f"{name}={LOOPBACK}" for name in "abc"), ("admin=admin",)
    holders = [*map(_node, nodes), *map(_client, clients)]
    names = [name for name, _, _ in holders]
    if len(set(names)) < len(names):
        raise click.UsageError("each node and client needs a name of its own")
    shut_out = [_revoked(folder, name) for name in revoke]
    folder.mkdir(0o700, parents=True, exist_ok=True)
    try:
        revocations = Revocations(folder)
        revocations.add(*shut_out)
        revocations.save()
        for certificate in shut_out:
            click.echo(f"revoked {trust.name_of(certificate)}: copy {REVOKED} to every machine")
        if holders:
            _issue(folder, holders, days, revocations)
            revocations.save()  # for the folders that are new
    except (ValueError, TypeError) as error:
        raise click.ClickException(f"a key or certificate in {folder} is unfit: {error}") from None


def _issue(folder: Path, holders: list[Holder], days: int, revocations: Revocations) -> None:
    authority = Authority(folder / AUTHORITY_FOLDER)
    end = authority.certificate.not_valid_after_utc
    if end < datetime.now(UTC):
        raise ValueError(f"the authority expired on {end:%Y-%m-%d}; change the authority")
    for name, permit, hosts in holders:
        notes = "; a new key, as the old is revoked" * revocations.discard_key(folder / name)
        expiry = authority.issue(folder / name, permit, hosts, days).not_valid_after_utc
        if len(trusted_by(folder / name)) > 1:
            notes += f"; its {AUTHORITY} trusts another authority too"
        if end.date() < expiry.date():
            notes = f", when the authority expires{notes}"
        click.echo(f"{folder / name}: {permit.uri}, until {min(expiry, end):%Y-%m-%d}{notes}")


def _revoked(folder: Path, name: str) -> x509.Certificate:
    if not any(folder.glob(f"*/{AUTHORITY}")):
        raise click.UsageError(f"--revoke: {folder} has no holders; is it the right folder?")
    held = folder / name / CERTIFICATE
    try:
        certificate = trust.parse((held if held.exists() else Path(name)).read_bytes())[0]
        certificate_permit(certificate)  # An authority has no role, and cannot be revoked.
    except OSError:
        raise click.UsageError(f"--revoke {name!r}: no such holder in {folder}, or file") from None
    except (ValueError, TLSError) as error:
        raise click.UsageError(f"--revoke {name!r}: not a holder's certificate: {error}") from None
    return certificate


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
