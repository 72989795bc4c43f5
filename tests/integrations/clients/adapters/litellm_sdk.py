"""LiteLLM on each kind of route. The server speaks the provider's format, not LiteLLM's."""

import re
import time

from tests.integrations.clients.adapter import Adapter
from tests.integrations.clients.adapters.anthropic_sdk import Messages
from tests.integrations.clients.adapters.bedrock_sdk import BedrockServer
from tests.integrations.clients.adapters.google_sdk import GoogleServer
from tests.integrations.clients.adapters.openai_sdk import SEARCH, Chat
from tests.support import litellm as lite

_MADE_UP = ("id", "created", "tool_call_id")


def _stable(value):
    if isinstance(value, dict):
        return {key: _stable(item) for key, item in value.items() if key not in _MADE_UP}
    return [_stable(item) for item in value] if isinstance(value, list) else value


class LiteLLM(Adapter):
    library = "litellm"
    retry_option = "num_retries"

    def connect(self, server, *, is_async, retries, timeout):
        import litellm

        options = {**lite.route(self.route, server), "timeout": timeout, "max_retries": 0}
        options[self.retry_option] = retries
        return litellm.acompletion if is_async else litellm.completion, options, is_async

    def disconnect(self, client):
        return lite.settle() if client[2] else None

    def user(self, text):
        return {"role": "user", "content": text}

    def call(self, client, history, *, stream):
        complete, options, _ = client
        self.is_async = client[2]
        return complete(messages=history, tools=[SEARCH], stream=stream, **options)

    def events(self, result):
        return result if self.is_async else iter(result.__next__, None)  # it iterates both ways

    def message(self, error):
        return re.sub(r"time taken=[\d.]+", "", str(error))

    def close_stream(self, result):
        return result.aclose() if self.is_async else result.close()

    def wait_until_idle(self):
        from litellm.litellm_core_utils.thread_pool_executor import executor

        deadline = time.monotonic() + 20  # each chunk is logged in a thread
        while executor._pending_slots._value < executor._max_pending_tasks:
            assert time.monotonic() < deadline
            time.sleep(0.002)
        time.sleep(0.01)

    def answer(self, result, output):
        message = result.choices[0].message
        call = message.tool_calls[0]
        return [message, {"role": "tool", "tool_call_id": call.id, "content": output}]

    def plain(self, value):
        return _stable(value.model_dump(warnings=False))


class OverOpenAI(LiteLLM, Chat):
    name, route, retry_option = "litellm.openai", "openai", "max_retries"


class Compatible(LiteLLM, Chat):
    name, route = "litellm.vllm", "hosted_vllm"


class Anthropic(LiteLLM, Messages):
    name, route = "litellm.anthropic", "anthropic"


class Gemini(LiteLLM, GoogleServer):
    name, route = "litellm.gemini", "gemini"
    cannot = ("resend_before_a_stream",)  # it is sent at the first read, where nothing retries


class Bedrock(LiteLLM, BedrockServer):
    name, route = "litellm.bedrock", "bedrock"


ADAPTERS = [OverOpenAI(), Compatible(), Anthropic(), Gemini(), Bedrock()]
