"""What a policy gives a model call in place of the provider's reply."""

from typing import NamedTuple

from otel_agent.records.steps import Failure


class Answer(NamedTuple):
    body: str | None
    failure: Failure | None = None  # how the call ends, after `body` if there is one
