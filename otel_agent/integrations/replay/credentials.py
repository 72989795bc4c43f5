"""Give model clients dummy cloud credentials, which a replay has no use for.

Real ones are slow to find, may need a metadata server, and may be missing. The program's tools
still get the real ones, because a tool may need them for its own work.
"""

import os
import sys
from importlib import import_module
from types import FrameType
from typing import Any

from wrapt import register_post_import_hook

from otel_agent.integrations.patching import Patches
from otel_agent.store.recording import NO_KEY

_MODEL_CLIENTS = ("anthropic.", "openai.", "google.genai.", "litellm.")
_GO_BETWEENS = ("boto3.", "botocore.", "google.auth.", "otel_agent.", "wrapt.")


def install() -> None:
    register_post_import_hook(_hook_aws, "botocore.session")
    register_post_import_hook(_hook_google, "google.auth")


def _asked_by_model_client() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module == "botocore.session" and frame.f_code.co_name == "create_client":
            return bool(frame.f_locals.get("service_name") == "bedrock-runtime")
        if not module.startswith(_GO_BETWEENS):
            return module.startswith(_MODEL_CLIENTS)
        frame = frame.f_back
    return False


def _hook_aws(module: Any) -> None:
    def wrap(original: Any) -> Any:
        def get_credentials(session: Any) -> Any:
            if not _asked_by_model_client():
                return original(session)
            return import_module("botocore.credentials").Credentials(NO_KEY, NO_KEY)

        return get_credentials

    Patches("botocore").wrap(module.__name__, "Session.get_credentials", wrap)


def _hook_google(module: Any) -> None:
    def wrap(original: Any) -> Any:
        def default(*args: Any, **kwargs: Any) -> Any:
            if not _asked_by_model_client():
                return original(*args, **kwargs)
            credentials = import_module("google.oauth2.credentials").Credentials(NO_KEY)
            credentials.refresh = lambda _: None  # some clients refresh even a valid token
            return credentials, os.environ.get("GOOGLE_CLOUD_PROJECT") or "replay"

        return default

    Patches("google-auth").wrap(module.__name__, "default", wrap)
