"""Starts one-shot agents. An order is how many, how many at once, and their environment.

Importing the libraries takes seconds, so it is done once and each agent is forked from here. Each
then sets up an SDK of its own as the launcher would, makes one run, and exits in the usual way.
"""

import gc
import importlib
import json
import os
import sys

import openai
from agent import work
from opentelemetry.instrumentation.auto_instrumentation import initialize

for protocol in ("grpc", "http"):
    for signal in ("metric", "trace", "_log"):
        importlib.import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.{signal}_exporter")
for module in (
    "genai_prices.data",
    "grpc._channel",
    "opentelemetry.distro",
    "otel_agent.integrations.clients.openai",
    "otel_agent.integrations.registries",
    "otel_agent.instrumentor",
    "otel_agent.capture.lifecycle",
):
    importlib.import_module(module)

client = openai.OpenAI()
assert client.chat.completions  # loads its modules
gc.freeze()

for line in sys.stdin:
    count, at_once, environ = json.loads(line)
    for _ in range(count // at_once):
        for _ in range(at_once):
            if os.fork() == 0:
                os.environ.update(environ)
                initialize()
                work(client, "hello")
                sys.exit()
        for _ in range(at_once):
            assert os.wait()[1] == 0
    print("done", flush=True)
