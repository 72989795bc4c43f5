"""What the `stream_usage` and `resend` settings need inside the OpenAI and Anthropic SDKs."""

import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any
from weakref import WeakSet

from otel_agent.capture import state
from otel_agent.capture.calls import ModelCall, current_call
from otel_agent.diagnosis.errors import call_failure
from otel_agent.integrations.patching import Patches

_usage_was_ours: WeakSet[Any] = WeakSet()  # HTTP responses


def _note_response(original: Any) -> Any:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        call = current_call.get()
        if call is not None and "stream_usage" in call.guard_actions:
            _usage_was_ours.add(kwargs.get("raw"))
        original(self, *args, **kwargs)

    return __init__


def _is_usage_chunk(stream: Any, chunk: Any) -> bool:
    """The program did not ask for it, and `chunk.choices[0]` would fail on it."""
    has_only_usage = not getattr(chunk, "choices", True) and getattr(chunk, "usage", None)
    return bool(has_only_usage) and stream.response in _usage_was_ours


def _hide_usage(original: Any) -> Any:
    def __stream__(self: Any) -> Iterator[Any]:
        return (chunk for chunk in original(self) if not _is_usage_chunk(self, chunk))

    return __stream__


def _hide_usage_async(original: Any) -> Any:
    def __stream__(self: Any) -> AsyncIterator[Any]:
        return (chunk async for chunk in original(self) if not _is_usage_chunk(self, chunk))

    return __stream__


def _withholds() -> ModelCall | None:
    call = current_call.get()
    return call if call is not None and call.settings.resend == "unsent" else None


def _should_retry(original: Any) -> Any:
    def should_retry(self: Any, *args: Any, **kwargs: Any) -> Any:
        retries = original(self, *args, **kwargs)
        if retries and (call := _withholds()) is not None:
            call.edit(call.body, "resend_withheld")
            return False
        return retries

    return should_retry


def _before_resend(sdk: str) -> Any:
    def wrap(original: Any) -> Any:
        def resend(self: Any, *args: Any, **kwargs: Any) -> Any:
            call, error = _withholds(), sys.exception()
            failure = call_failure(error) if call is not None and error is not None else None
            if call is None or error is None or failure is None or failure.reached_server is False:
                return original(self, *args, **kwargs)
            call.edit(call.body, "resend_withheld")
            # What the SDK raises after its last try.
            errors: Any = sys.modules[f"{sdk}._exceptions"]
            if isinstance(error, errors.APIError):
                raise error
            kind = errors.APITimeoutError if failure.timed_out else errors.APIConnectionError
            raise kind(request=getattr(error, "_request", None)) from error

        return resend

    return wrap


def _install_resend_policy(patches: Patches, sdk: str) -> None:
    module = f"{sdk}._base_client"
    patches.wrap(module, "BaseClient._should_retry", _should_retry)
    for client in ("SyncAPIClient", "AsyncAPIClient"):
        if not patches.wrap(module, f"{client}._retry_request", _before_resend(sdk), optional=True):
            patches.wrap(module, f"{client}._sleep_for_retry", _before_resend(sdk))


def install(patches: Patches) -> None:
    sdk, setup = patches.library, state.setup
    if setup is not None and setup.settings.resend == "unsent":
        _install_resend_policy(patches, sdk)
    if setup is not None and setup.settings.stream_usage and sdk == "openai":
        for module, name in (
            ("_response", "BaseAPIResponse"),
            ("_response", "APIResponse"),
            ("_legacy_response", "LegacyAPIResponse"),
        ):
            patches.wrap(f"openai.{module}", f"{name}.__init__", _note_response, optional=True)
        patches.wrap("openai._streaming", "Stream.__stream__", _hide_usage)
        patches.wrap("openai._streaming", "AsyncStream.__stream__", _hide_usage_async)
