"""Quick clients, and ways to see what a program left behind."""

import json
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread

import httpx2
import openai

from tests.support.agents import user
from tests.support.programs import BIN
from tests.support.provider import Send, chat, tool_call
from tests.support.telemetry import ours


def _options(respond):
    def handle(request):
        reply = respond(json.loads(request.content))
        reply = reply if isinstance(reply, Send) else Send(reply)
        return httpx2.Response(reply.status, json=reply.body)

    options = {"base_url": "http://127.0.0.1/v1", "api_key": "test", "max_retries": 0}
    return httpx2.MockTransport(handle), options


def mock(respond=lambda body: chat()):
    """An OpenAI client that opens no socket. `respond` turns a request's body into its reply."""
    transport, options = _options(respond)
    return openai.OpenAI(http_client=httpx2.Client(transport=transport), **options)


def async_mock(respond=lambda body: chat()):
    transport, options = _options(respond)
    return openai.AsyncOpenAI(http_client=httpx2.AsyncClient(transport=transport), **options)


def in_order(*replies):
    script = iter(replies)
    return lambda body: next(script)


def one_tool_then_an_answer(call_id=None):
    """A model that asks for one tool. Without `call_id`, each tool call has a unique id."""

    def respond(body):
        answered = body["messages"][-1]["role"] == "tool"
        return chat() if answered else chat(calls=[tool_call("look", id=call_id)])

    return respond


def with_result(reply, before="Hello", result="Found it."):
    """The messages that answer the tool call in `reply`."""
    message = reply.choices[0].message
    answer = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": result}
    return [*(user(before) if isinstance(before, str) else before), message, answer]


def in_thread(work, *args, **kwargs):
    """Do `work` in a new thread, and return its result."""
    future = Future()

    def run():
        try:
            future.set_result(work(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    thread = Thread(target=run)
    thread.start()
    thread.join()
    return future.result()


def sent_by(sender):
    """Request options that show a call's sender on its span, and leave its messages alone."""
    return {"max_tokens": 1_000 + sender}


def senders_by_run(telemetry):
    """For each run, who sent its calls."""
    senders = defaultdict(list)
    for call in telemetry.calls():
        senders[call.parent.span_id].append(call.attributes["gen_ai.request.max_tokens"] - 1_000)
    return sorted(senders[run.context.span_id] for run in telemetry.runs())


def outcomes(telemetry):
    return [ours(run, "run.outcome") for run in telemetry.runs()]


def stored_runs(store):
    line = [BIN / "otel-agent", "runs", "--store", store, "--json", "--limit", "0"]
    listed = subprocess.run(line, capture_output=True, text=True, timeout=120)
    if "no runs are stored" in listed.stderr:
        return []
    assert listed.returncode == 0, listed.stderr
    return json.loads(listed.stdout)


_HOLD = """
import sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None, timeout=60)
db.execute("BEGIN EXCLUSIVE")
print("held", flush=True)
sys.stdin.read()
"""


@contextmanager
def held_by_another_process(database):
    line = [sys.executable, "-c", _HOLD, database]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "held\n"
        yield
