"""What can be told from certificates alone: whose they are, who signed them, and if they fit."""

import ipaddress
from datetime import UTC, datetime
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

Certificate = x509.Certificate


def parse(pem: bytes) -> list[Certificate]:
    """Raises ValueError. The library would skip a last certificate that is cut short."""
    try:
        found = x509.load_pem_x509_certificates(pem)
    except ValueError:
        found = []
    if not found or len(found) < pem.count(b"-----BEGIN CERTIFICATE"):
        raise ValueError("is not a whole list of PEM certificates")
    return found


def key_of(certificate: Certificate | bytes) -> bytes:
    """A renewal keeps the key, so the key stands for all of a holder's certificates."""
    if isinstance(certificate, bytes):
        certificate = x509.load_der_x509_certificate(certificate)
    try:
        key = certificate.public_key()
    except (ValueError, UnsupportedAlgorithm):
        return certificate.tbs_certificate_bytes
    return key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def name_of(certificate: Certificate) -> str:
    """Quoted, since it goes into logs."""
    try:
        return repr(certificate.subject.rfc4514_string()[:200])
    except ValueError:  # OpenSSL accepts names that this library does not.
        return f"serial number {certificate.serial_number:x}"


def uris_of(certificate: Certificate) -> list[str]:
    names = _extension(certificate, x509.SubjectAlternativeName)
    return names.get_values_for_type(x509.UniformResourceIdentifier) if names else []


def signers(certificate: Certificate, candidates: list[Certificate]) -> list[Certificate]:
    """Its issuer, that one's issuer and so on. Of two with one key, the later to expire counts."""
    found: list[Certificate] = []
    for candidate in sorted(candidates, key=lambda each: each.not_valid_after_utc, reverse=True):
        if not found and _signed(certificate, candidate):
            rest = [each for each in candidates if key_of(each) != key_of(candidate)]
            found = [candidate, *signers(candidate, rest)]
    return found


def flaws(chain: list[Certificate], authorities: list[Certificate]) -> list[str]:
    """Why others who trust `authorities` would refuse the first certificate of `chain`."""
    own, now = chain[0], datetime.now(UTC)
    above = signers(own, [*chain[1:], *authorities])
    faults = {
        "it has expired": own.not_valid_after_utc < now,
        "it is not valid yet": own.not_valid_before_utc > now,
        "no authority in ca.pem signed it": not set(above) & set(authorities),
        "its authority has expired": any(each.not_valid_after_utc < now for each in above),
    }
    return [fault for fault, found in faults.items() if found]


def node_flaws(certificate: Certificate, host: str) -> list[str]:
    """Why peers that dial `host` would refuse it."""
    uses = _extension(certificate, x509.ExtendedKeyUsage)
    both = {ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH}
    roles = [uri for uri in uris_of(certificate) if uri.startswith("paxos:")]
    faults = {
        "its role is not node": roles != ["paxos:node"],
        "it is not for both server and client authentication": uses and not both <= set(uses),
        f"it does not list this node's host {host}": not _lists(certificate, host),
    }
    return [fault for fault, found in faults.items() if found]


def _lists(certificate: Certificate, host: str) -> bool:
    names = _extension(certificate, x509.SubjectAlternativeName) or x509.SubjectAlternativeName([])
    try:
        return ipaddress.ip_address(host) in names.get_values_for_type(x509.IPAddress)
    except ValueError:
        host = host.lower().rstrip(".")
        listed = {name.lower() for name in names.get_values_for_type(x509.DNSName)}
        return bool(listed & {host, "*." + host.partition(".")[2]})


def _signed(certificate: Certificate, issuer: Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm):
        return False
    return True


def _extension(certificate: Certificate, kind: type) -> Any:
    return next((e.value for e in certificate.extensions if isinstance(e.value, kind)), None)
