"""Measure one instrumentation, in its own environment, whenever `overhead.py` asks.

Each line on stdin names a case. The answer is the CPU for one call, in µs, of the whole process and
of the calling thread: first without the instrumentation, then with it. A case may end in
`+content`, `+store`, or `+noop` for providers that record nothing, which leaves our own logic.
"""

import gc
import json
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib import import_module
from itertools import count
from time import process_time, thread_time
from typing import Any

import httpx2
import openai
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import (
    MetricExporter,
    MetricExportResult,
    PeriodicExportingMetricReader,
)
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import NoOpTracerProvider

MODEL = "gpt-4o-mini"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
PROSE = "The parcel left the depot on Monday and was scanned twice on the way. "
FIELDS = {name: {"type": "string", "description": PROSE} for name in ("query", "region", "since")}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"tool_{n}",
            "description": PROSE * 2,
            "parameters": {"type": "object", "properties": FIELDS, "required": ["query"]},
        },
    }
    for n in range(10)
]
serial = count()


class Spans(SpanExporter):
    seen = 0

    def export(self, spans: Any) -> SpanExportResult:
        Spans.seen += len(spans)
        return SpanExportResult.SUCCESS


class Metrics(MetricExporter):
    def export(self, *_: Any, **__: Any) -> MetricExportResult:
        return MetricExportResult.SUCCESS

    def force_flush(self, *_: Any, **__: Any) -> bool:
        return True

    def shutdown(self, *_: Any, **__: Any) -> None:
        pass


def tool_call() -> dict[str, Any]:
    n = next(serial)
    function = {"name": f"tool_{n % 10}", "arguments": json.dumps({"query": f"parcel {n}"})}
    return {"id": f"call_{n:012d}x", "type": "function", "function": function}


def exchange(call: dict[str, Any], size: int) -> list[dict[str, Any]]:
    result = f"{call['id']} " + PROSE * (size // len(PROSE))
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": result},
    ]


def history(rounds: int, size: int) -> list[dict[str, Any]]:
    opening = [
        {"role": "system", "content": PROSE * 20},
        {"role": "user", "content": f"Where is parcel {next(serial)}?"},
    ]
    return opening + [message for _ in range(rounds) for message in exchange(tool_call(), size)]


class Server:
    """A mock transport whose next reply the case sets."""

    def __init__(self) -> None:
        self.call: dict[str, Any] | None = None
        self.streams = False
        head = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
        self._head = {**head, "object": "chat.completion"}
        deltas = [{"role": "assistant"}, *({"content": f" word{n}"} for n in range(497)), {}]
        events: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}]}
            for delta in deltas
        ]
        events.append({"choices": [], "usage": self._usage(40)})
        lines = [json.dumps({**head, "object": "chat.completion.chunk", **e}) for e in events]
        self._chunks = [f"data: {line}\n\n".encode() for line in (*lines, "[DONE]")]

    def _usage(self, size: int) -> dict[str, int]:
        sent = size // 4
        return {"prompt_tokens": sent, "completion_tokens": 20, "total_tokens": sent + 20}

    def __call__(self, request: httpx2.Request) -> httpx2.Response:
        if self.streams:
            headers = {"content-type": "text/event-stream"}
            return httpx2.Response(200, headers=headers, content=iter(self._chunks))
        message = {"content": None, "tool_calls": [self.call]} if self.call else {"content": PROSE}
        reason = "tool_calls" if self.call else "stop"
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
        usage = self._usage(len(request.content))
        return httpx2.Response(200, json={**self._head, "choices": [choice], "usage": usage})


server = Server()
client = openai.OpenAI(
    api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(server))
)
Case = Callable[[], Iterator[Callable[[], object]]]  # yields each call, having prepared it


def create(messages: Any, **options: Any) -> Callable[[], Any]:
    return lambda: client.chat.completions.create(model=MODEL, messages=messages, **options)


def small() -> Iterator[Callable[[], object]]:
    for _ in range(300):
        yield create([{"role": "user", "content": f"Where is parcel {next(serial)}?"}])


def agent() -> Iterator[Callable[[], object]]:
    """Loops of 15 rounds whose requests hold 40 messages and 200 KB on average."""
    for _ in range(2):
        messages = history(12, 10_400)
        for left in reversed(range(15)):
            server.call = call = tool_call() if left else None
            yield create(list(messages), tools=TOOLS)
            messages += exchange(call, 10_400) if call else []


def unrelated() -> Iterator[Callable[[], object]]:
    """The same size, but no request continues another, so each is read whole."""
    for _ in range(30):
        yield create(history(19, 10_400), tools=TOOLS)


def stream() -> Iterator[Callable[[], object]]:
    server.streams = True
    for _ in range(6):
        opened = create([{"role": "user", "content": f"Tell {next(serial)}"}], stream=True)
        yield lambda opened=opened: sum(1 for _ in opened())
    server.streams = False


CASES: dict[str, Case] = {case.__name__: case for case in (small, agent, unrelated, stream)}


class Bench:
    def __init__(self, module: str, name: str) -> None:
        self.instrumentor = getattr(import_module(module), name)()
        self.is_ours = module.startswith("otel_agent")
        self.tracers, self.folder = TracerProvider(), tempfile.TemporaryDirectory()
        self.tracers.add_span_processor(BatchSpanProcessor(Spans()))
        self.meters = MeterProvider([PeriodicExportingMetricReader(Metrics())])

    def _cpu(self, name: str, *, traced: bool) -> tuple[float, float]:
        gc.collect()
        self.tracers.force_flush()
        Spans.seen, calls, began, thread_began = 0, 0, process_time(), thread_time()
        for call in CASES[name.partition("+")[0]]():
            call()
            calls += 1
        on_thread = thread_time() - thread_began
        # In a running program, background threads do what follows.
        if traced and self.is_ours:
            self._close_our_runs()
        self.tracers.force_flush()
        spent = process_time() - began
        exports = traced and not name.endswith("+noop")
        assert Spans.seen >= calls if exports else Spans.seen == 0, (Spans.seen, calls)
        return spent / calls * 1e6, on_thread / calls * 1e6

    def _close_our_runs(self) -> None:
        from otel_agent.capture import lifecycle, state

        assert state.session is not None
        lifecycle.close_all(state.session)
        assert state.session.store is None or state.session.store.flush(60)

    def _traced(self, name: str) -> tuple[float, float]:
        content = name.endswith("+content")
        os.environ[CAPTURE] = "SPAN_ONLY" if content else "NO_CONTENT"
        os.environ["TRACELOOP_TRACE_CONTENT"] = str(content).lower()
        for side in ("INPUTS", "OUTPUTS"):
            os.environ[f"OPENINFERENCE_HIDE_{side}"] = str(not content).lower()
        os.environ["OTEL_AGENT_STORE"] = self.folder.name if name.endswith("+store") else "off"
        completions = type(client.chat.completions)
        unpatched = vars(completions)["create"]
        noop = name.endswith("+noop")
        self.instrumentor.instrument(
            tracer_provider=NoOpTracerProvider() if noop else self.tracers,
            meter_provider=NoOpMeterProvider() if noop else self.meters,
            skip_dep_check=True,
        )
        try:
            create([{"role": "user", "content": "Warm up."}])()
            if self.is_ours:
                self._close_our_runs()
            return self._cpu(name, traced=True)
        finally:
            self.instrumentor.uninstrument()
            completions.create = unpatched  # one peer leaves its wrapper behind

    def round(self, name: str, *, traced_first: bool) -> tuple[float, ...]:
        if traced_first:
            traced = self._traced(name)
            return self._cpu(name, traced=False) + traced
        return self._cpu(name, traced=False) + self._traced(name)


def main() -> None:
    logging.getLogger("opentelemetry").setLevel(logging.ERROR)  # one peer overfills its spans
    bench = Bench(*sys.argv[1].split(":"))
    for line in sys.stdin:
        name, number = line.split()
        print(*bench.round(name, traced_first=int(number) % 2 == 1), flush=True)


if __name__ == "__main__":
    main()
