"""A Chat Completions server on loopback that answers from a script."""

import json
import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from otel_agent.demo.scripts import EXAMPLES, Call, Delay, Refusal

CONTEXT_WINDOW = 32_768
REPLY_SECONDS = 0.03


class _Server(ThreadingHTTPServer):
    requests_by_example: Counter[str]


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["content-length"]))
        example = self.path.split("/")[1]
        tokens, request = len(raw) // 4, json.loads(raw)
        answered = sum(message["role"] == "tool" for message in request["messages"])
        self.server.requests_by_example[example] += 1
        response = EXAMPLES[example].script(answered, self.server.requests_by_example[example])
        if tokens > CONTEXT_WINDOW:
            response = Refusal(
                400,
                f"This model's maximum context length is {CONTEXT_WINDOW} tokens, "
                f"but the request has {tokens}.",
            )
        time.sleep(response.seconds if isinstance(response, Delay) else REPLY_SECONDS)
        if isinstance(response, Refusal):
            self._send(response.status, {"error": {"message": response.message, "type": "error"}})
        elif not isinstance(response, Delay):
            self._send(200, _completion(request["model"], response, tokens))

    def _send(self, status: int, body: dict[str, Any]) -> None:
        data = json.dumps(body).encode()
        with suppress(ConnectionError):  # the client gave up
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.send_header("retry-after-ms", "200")
            self.end_headers()
            self.wfile.write(data)


def _completion(model: str, response: str | Call, input_tokens: int) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": response}
    if isinstance(response, Call):
        function = {"name": response.tool, "arguments": json.dumps(response.arguments)}
        call = {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    finish = "tool_calls" if isinstance(response, Call) else "stop"
    output_tokens = len(json.dumps(message)) // 4
    return {
        "id": f"chatcmpl-{secrets.token_hex(8)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        },
    }


@contextmanager
def serving() -> Iterator[str]:
    """Run the server and yield its URL. Each example is served at URL/NAME."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.requests_by_example = Counter()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
