"""Real SDK clients that keep a provider's own base URL but send to a mock transport."""

import json
from collections import deque
from importlib import import_module

import pytest

from tests.support.provider import Send


def mock_client(library, base_url, *replies, client_class=None, **options):
    """A reply is a `Send`, a body or an httpx error's name. `client.requests` has those sent."""
    sdk = pytest.importorskip(library)
    http = getattr(sdk._base_client, "httpx2", None) or import_module("httpx")
    script, requests = deque(replies), []

    def respond(request):
        requests.append(request)
        reply = script.popleft()
        if isinstance(reply, str):
            raise getattr(http, reply)("failed")
        reply = reply if isinstance(reply, Send) else Send(reply)
        kind = "application/json" if reply.chunks is None else "text/event-stream"
        whole = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = {"content-type": kind, **reply.headers}
        return http.Response(reply.status, headers=headers, content=iter(reply.chunks or [whole]))

    make = getattr(sdk, client_class or {"openai": "OpenAI", "anthropic": "Anthropic"}[library])
    transport = http.Client(transport=http.MockTransport(respond))
    key = {} if "aws_access_key" in options else {"api_key": "test"}
    options = {**key, "max_retries": 0, **options}
    client = make(base_url=base_url, http_client=transport, **options)
    client.requests = requests
    return client
