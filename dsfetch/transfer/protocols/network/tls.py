"""Whose certificates are trusted."""

from __future__ import annotations

import os
import ssl
from contextlib import suppress

from dsfetch.errors import UsageError

FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def tls_context(protocols: list[str]) -> ssl.SSLContext:
    """Trust every CA file that the environment names; with none, the system's and certifi's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(protocols)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # an intermediate CA will do, as in curl
    named = {os.environ[name]: name for name in FILE_VARIABLES if os.environ.get(name)}
    for path, variable in named.items():
        try:
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
        except OSError as exc:
            raise UsageError(
                f"{variable} names {path}, which cannot be used: {exc.strerror or exc}.",
                hint="Point it at a PEM file of CA certificates, or unset it.",
            ) from exc
    if not named:
        import certifi

        with suppress(OSError):  # one bad certificate in the Windows store makes this fail
            context.load_default_certs()
        context.load_verify_locations(certifi.where())
    return context
