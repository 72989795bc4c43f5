"""The policy that answers a model call from a stored run."""

from otel_agent.capture.calls import ModelCall


def answer_from_recording(call: ModelCall) -> None:
    """Set `call.answer`, leave a live call alone, or stop the program."""
