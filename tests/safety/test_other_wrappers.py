"""Our patches work above and below another library's wrappers."""

import threading

import pytest
import wrapt

import otel_agent
from tests.support.agents import ask
from tests.support.provider import chat
from tests.support.telemetry import ours


@pytest.mark.parametrize("ours_first", [False, True])
def test_a_thread_starts_beside_a_wrapt_wrapper(telemetry, provider, client, ours_first):
    started = []

    def theirs(wrapped, instance, args, kwargs):
        started.append(instance)
        return wrapped(*args, **kwargs)

    provider.will(chat())
    if not ours_first:
        otel_agent.uninstrument()
    before = vars(threading.Thread)["start"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading.Thread, "start", wrapt.FunctionWrapper(before, theirs))
        if not ours_first:
            telemetry.start()
        with otel_agent.run():
            thread = threading.Thread(target=ask, args=(client,))
            thread.start()
            thread.join()
        if not ours_first:
            otel_agent.uninstrument()

    assert thread in started
    assert ours(telemetry.run(), "run.rounds") == 1
