import ssl

import pytest


@pytest.fixture(autouse=True)
def no_certificates(monkeypatch):
    """Each new client would spend 50 ms loading them, and nothing here speaks TLS."""
    monkeypatch.setattr(ssl.SSLContext, "load_verify_locations", lambda *_, **__: None)
    monkeypatch.setattr(ssl.SSLContext, "set_default_verify_paths", lambda *_: None)
