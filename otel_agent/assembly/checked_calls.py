"""Find the call whose reply the program is validating."""

from collections.abc import Iterable
from itertools import chain, islice

from otel_agent.assembly.call_index import MAX_CANDIDATES, CallIndex
from otel_agent.assembly.identity import Kinship, kinship
from otel_agent.assembly.tracked import Caller, Scope, TrackedCall


def find_author(
    index: CallIndex, caller: Caller, scope: Scope, texts: list[str], digests: set[int]
) -> TrackedCall | None:
    """The call that wrote one of `texts`. A program may collect its replies, then check them."""

    def wrote(call: TrackedCall) -> bool:
        if call.requested:
            return any(tool.call.arguments in texts for tool in call.requested)
        return call.reply.digest in digests and call.step is not None and not call.step.failure

    latest = scope.latest_call
    if latest is not None and wrote(latest):
        return latest
    others: Iterable[TrackedCall] = chain.from_iterable(reversed(index.by_history.values()))
    for call in islice(reversed(scope.run.calls) if scope.run else others, MAX_CANDIDATES):
        if wrote(call) and kinship(call, caller, scope) >= Kinship.POSSIBLE:
            return call
    # The program may have put a prefill back in front of the reply.
    return latest if latest and latest.reply.opening and latest.reply.opening in texts[0] else None
