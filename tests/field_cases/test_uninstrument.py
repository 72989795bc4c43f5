"""After `uninstrument()`, nothing of ours stays."""

import functools
import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest
import wrapt
from openai._base_client import SyncAPIClient
from opentelemetry.instrumentation.utils import unwrap
from opentelemetry.sdk.logs import LoggerProvider

import otel_agent
from tests.field_cases.helpers import mock
from tests.support.agents import ask
from tests.support.provider import chat, error
from tests.support.telemetry import Telemetry, ours

MODULES = [
    "anthropic._base_client",
    "asyncio",
    "botocore.client",
    "botocore.endpoint",
    "botocore.eventstream",
    "concurrent.futures.thread",
    "httpx2",
    "multiprocessing.process",
    "openai._base_client",
    "openai._streaming",
    "os",
    "signal",
    "sys",
    "threading",
]


@pytest.fixture
def telemetry(monkeypatch, tmp_path):
    """Not started, so that a test can see how things stood before."""
    return Telemetry(monkeypatch, tmp_path)


def use_and_uninstrument():
    with otel_agent.run(), ThreadPoolExecutor(1) as pool:
        pool.submit(ask, mock()).result()
    otel_agent.uninstrument()


def callables():
    """Every function and method of the modules that we might patch."""
    modules = [import_module(name) for name in MODULES]
    classes = [each for module in modules for each in vars(module).values() if type(each) is type]
    return {
        (owner, name): value
        for owner in modules + classes
        for name, value in vars(owner).items()
        if callable(value)
    }


def changed_since(before):
    return [key for key, value in callables().items() if before.get(key, value) is not value]


def test_modules_signals_and_the_collector_are_as_they_were(telemetry):
    before, callbacks, handler = callables(), list(gc.callbacks), signal.getsignal(signal.SIGTERM)
    telemetry.start()
    assert changed_since(before)
    use_and_uninstrument()

    assert changed_since(before) == []
    assert gc.callbacks == callbacks
    assert signal.getsignal(signal.SIGTERM) is handler


def test_the_providers_are_as_they_were(telemetry):
    providers = {
        "tracer_provider": telemetry.tracer_provider,
        "meter_provider": telemetry.meter_provider,
        "logger_provider": LoggerProvider(shutdown_on_exit=False),
    }
    otel_agent.instrument(**providers)
    use_and_uninstrument()

    for provider in providers.values():
        assert not vars(provider).keys() & {"shutdown", "force_flush"}


def test_a_shutdown_that_the_program_put_on_its_provider_stays(telemetry):
    provider = telemetry.tracer_provider
    provider.shutdown = own = functools.partial(provider.shutdown)
    telemetry.start()
    use_and_uninstrument()

    assert provider.shutdown is own


def test_our_threads_end(telemetry, tmp_path):
    before = set(threading.enumerate())
    telemetry.start(store=tmp_path / "runs.db", exit_timeout=2)
    use_and_uninstrument()

    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive(), thread.name


def wrap_with_wrapt(owner, name, seen):
    def theirs(wrapped, instance, args, kwargs):
        seen.append(name)
        return wrapped(*args, **kwargs)

    wrapt.wrap_function_wrapper(owner, name, theirs)


def wrap_with_a_closure(owner, name, seen):
    below = getattr(owner, name)

    @functools.wraps(below)
    def theirs(*args, **kwargs):
        seen.append(name)
        return below(*args, **kwargs)

    setattr(owner, name, theirs)


@pytest.fixture
def originals():
    """Two methods that we patch. They are put back after the test, whatever wraps them."""
    methods = [(threading.Thread, "start"), (SyncAPIClient, "request")]
    found = {(owner, name): vars(owner)[name] for owner, name in methods}
    yield found
    otel_agent.uninstrument()
    for (owner, name), original in found.items():
        setattr(owner, name, original)


def test_our_patch_is_taken_out_from_under_a_wrapt_wrapper(telemetry, originals):
    seen = []
    telemetry.start()
    for owner, name in originals:
        wrap_with_wrapt(owner, name, seen)
    use_and_uninstrument()

    seen.clear()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ask, mock()).result()
    assert seen == ["start", "request"]
    for (owner, name), original in originals.items():
        unwrap(owner, name)
        assert vars(owner)[name] is original


@pytest.mark.parametrize("wrap", [wrap_with_wrapt, wrap_with_a_closure])
def test_instrumenting_again_counts_nothing_twice(telemetry, originals, provider, client, wrap):
    seen = []
    telemetry.start()
    wrap(SyncAPIClient, "request", seen)
    otel_agent.uninstrument()
    provider.will(chat(), error(500), chat())
    ask(client, "While we are off")
    telemetry.start()
    ask(client, "When we are on again")

    call = telemetry.call()
    assert (call.attributes["gen_ai.usage.input_tokens"], ours(call, "retry_count")) == (10, 1)
    assert telemetry.total("calls") == ours(telemetry.run(), "run.rounds") == 1
    assert seen == ["request", "request"]


def test_we_patch_again_where_the_original_was_put_back_over_our_patch(telemetry, originals):
    telemetry.start()
    wrap_with_a_closure(SyncAPIClient, "request", [])
    otel_agent.uninstrument()
    SyncAPIClient.request = originals[SyncAPIClient, "request"]
    telemetry.start()
    ask(mock())

    assert len(telemetry.calls()) == 1
