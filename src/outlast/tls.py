"""The certificates that Outlast's HTTP clients trust."""

import os
import ssl
from functools import cache

import httpx


def trust() -> ssl.SSLContext:
    """Loading them takes a while, so one context serves for as long as the variables stay the same."""
    return _trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _trust(*_variables: str | None) -> ssl.SSLContext:
    return httpx.create_ssl_context()
