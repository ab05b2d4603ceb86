"""A certificate authority that lives in memory, for one run."""

from __future__ import annotations

import ipaddress
import os
import re
import ssl
import threading
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFETIME = timedelta(days=365)  # a training run can be long
_HOST_NAME = re.compile(r"[\w-]+(\.[\w-]+)*", re.ASCII)
_EVERY_ADDRESS = ("0.0.0.0/0", "::/0")


class Authority:
    def __init__(self, hosts: Iterable[str] | None, folder: Path) -> None:
        """Clients will accept its certificates only for `hosts`; with None, for any host."""
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._server_key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named(f"dsfetch run {os.urandom(6).hex()}")
        self._contexts: dict[str, ssl.SSLContext] = {}
        self._lock = threading.Lock()
        builder = (
            self._begin(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_key_usage(signs_certificates=True), critical=True)
        )
        if hosts is not None:
            builder = builder.add_extension(_limited_to(hosts), critical=True)
        self.pem = self._signed(builder)

    def context_for(self, host: str) -> ssl.SSLContext:
        with self._lock:
            if host not in self._contexts:
                self._contexts[host] = self._context_with(self._certificate_for(host))
            return self._contexts[host]

    def _certificate_for(self, host: str) -> bytes:
        try:
            name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        # It has no common name. GnuTLS would take that for a host, outside the CA's limits.
        subject = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "dsfetch run")])
        return self._signed(
            self._begin(subject, self._server_key)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(signs_certificates=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        )

    def _context_with(self, certificate: bytes) -> ssl.SSLContext:
        # `ssl` takes a server's key only from a file. So that key, which is not the CA's, is there
        # for a moment, encrypted with a password that stays in memory.
        password = os.urandom(32).hex().encode()
        key = self._server_key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(password),
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        path = self._folder / "server.pem"
        try:
            path.write_bytes(certificate + key)
            context.load_cert_chain(path, password=password)
        finally:
            path.unlink(missing_ok=True)
        return context

    def _begin(self, name: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        subject = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        return (
            x509.CertificateBuilder(self._name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + _LIFETIME)
            .add_extension(subject, critical=False)
            .add_extension(issuer, critical=False)
        )

    def _signed(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _named(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        encipher_only=False,
        decipher_only=False,
    )


def _limited_to(hosts: Iterable[str]) -> x509.NameConstraints:
    names: list[x509.GeneralName] = []
    addresses: list[x509.GeneralName] = []
    for host in sorted(set(hosts)):
        try:
            addresses.append(x509.IPAddress(ipaddress.ip_network(host)))
        except ValueError:
            names += [x509.DNSName(host)] if _HOST_NAME.fullmatch(host) else []
    # A kind of name of which none is permitted would otherwise be free.
    everything = [x509.IPAddress(ipaddress.ip_network(text)) for text in _EVERY_ADDRESS]
    return x509.NameConstraints(
        [*(names or [x509.DNSName("invalid")]), *addresses], None if addresses else everything
    )
