"""Check by measuring that cost per round, memory and time to exit stay bounded."""

import gc
import os
import socket
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import monotonic, process_time
from typing import Any

from overhead_worker import MODEL, Bench, create, exchange, history, server, tool_call

import otel_agent
from otel_agent.formats.openai_chat import ChatReader
from otel_agent.formats.providers import endpoint_of
from otel_agent.integrations.calls import begin_call

READER, ENDPOINT = ChatReader(), endpoint_of("https://api.openai.com/v1")


def our_part(messages: list[Any], call: Any = None) -> float:
    """CPU in µs of one call without the SDK, whose own cost grows with the history."""
    message = {"role": "assistant", "content": "", "tool_calls": [call] if call else []}
    usage = {"prompt_tokens": len(messages) * 10**7, "completion_tokens": 20}
    reply = {"model": MODEL, "choices": [{"message": message}], "usage": usage}
    began = process_time()
    traced = begin_call(READER, {"model": MODEL, "messages": messages}, ENDPOINT)
    assert traced is not None
    traced.finish(reply)
    return (process_time() - began) * 1e6


def cost_by_round() -> None:
    early, late = [], []
    for _ in range(20):
        messages, spent = history(0, 0), []
        for _ in range(205):
            spent.append(our_part(messages, call := tool_call()))
            messages += exchange(call, 5_000)
        early += spent[15:25]
        late += spent[195:205]
    ratio = median(late) / median(early)
    print(f"round 20: {median(early):.0f} µs, round 200: {median(late):.0f} µs ({ratio:.2f}x)")


def cost_by_size() -> None:
    def result_of(size: int) -> float:
        messages, call = history(0, 0), tool_call()
        our_part(messages, call)
        return our_part(messages + exchange(call, size))

    for name, size, measure in (
        ("10,000 messages", 5_000, lambda rounds: our_part(history(rounds, 200))),
        ("a 50 MB tool result", 50_000_000, result_of),
    ):
        tenth, whole = (min(measure(n) for _ in range(3)) for n in (size // 10, size))
        print(f"{name}: {whole / 1000:.0f} ms, {whole / tenth:.1f}x the cost of a tenth of it")


def memory(name: str, total: int, work: Callable[[int], object], bench: Bench) -> None:
    held = []
    tracemalloc.start()
    for number in range(1, total + 1):
        work(number)
        if number in (total // 2, total):
            gc.collect()
            bench.tracers.force_flush()
            held.append(tracemalloc.get_traced_memory()[0] / 1e6)
    tracemalloc.stop()
    otel_agent.flush()
    print(f"{total:,} {name}: {held[0]:.1f} MB held at half way, {held[1]:.1f} MB at the end")


def memory_by_shape(bench: Bench) -> None:
    def asks(number: int) -> list[Any]:
        return [{"role": "user", "content": f"Where is parcel {number}?"}]

    memory("calls", 100_000, lambda n: our_part(asks(n)), bench)
    memory("abandoned runs", 50_000, lambda n: our_part(asks(n), tool_call()), bench)
    server.streams = True
    memory("abandoned streams", 10_000, lambda n: next(create(asks(n), stream=True)()), bench)
    server.streams = False


def first_call() -> None:
    """It loads the price table."""
    program = (
        "import sys, time, otel_agent; from overhead_worker import create\n"
        "if sys.argv[1:]: otel_agent.instrument()\n"
        "began = time.monotonic(); create([{'role': 'user', 'content': 'Hello'}])()\n"
        "print(time.monotonic() - began)"
    )

    def seconds(*switch: str) -> float:
        line = [sys.executable, "-c", program, *switch]
        environ = os.environ | {"OTEL_AGENT_STORE": "off"}
        return float(subprocess.check_output(line, cwd=Path(__file__).parent, env=environ))

    bare, traced = map(median, zip(*((seconds(), seconds("on")) for _ in range(5)), strict=True))
    print(f"a process's first call: {bare * 1000:.0f} ms bare, {traced * 1000:.0f} ms with us")


def time_to_exit() -> None:
    program = (
        "import sys; sys.path.insert(0, sys.argv[1]); from overhead_worker import create\n"
        "create([{'role': 'user', 'content': 'Hello'}])(); print(flush=True)"
    )
    command = [Path(sys.executable).with_name("otel-agent"), "run", sys.executable, "-c", program]
    for state in ("down", "hanging"):
        for protocol in ("grpc", "http/protobuf"):
            with socket.socket() as collector, tempfile.TemporaryDirectory() as folder:
                collector.bind(("127.0.0.1", 0))
                if state == "hanging":
                    collector.listen()
                environ = os.environ | {
                    "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.getsockname()[1]}",
                    "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
                    "OTEL_AGENT_STORE": folder,
                }
                pipes: Any = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
                line = [*command, Path(__file__).parent]
                with subprocess.Popen(line, env=environ, **pipes) as process:
                    assert process.stdout is not None and process.stdout.readline()
                    began = monotonic()
                print(f"exit with the Collector {state}, {protocol}: {monotonic() - began:.2f} s")


def main() -> None:
    first_call()
    time_to_exit()
    bench = Bench("otel_agent.instrumentor", "AgentInstrumentor")
    otel_agent.instrument(tracer_provider=bench.tracers, meter_provider=bench.meters)
    cost_by_round()
    cost_by_size()
    otel_agent.flush()
    memory_by_shape(bench)


if __name__ == "__main__":
    main()
