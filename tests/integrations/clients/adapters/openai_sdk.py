import pytest

from tests.integrations.clients.adapter import Adapter
from tests.support import provider as wire
from tests.support.agents import schema

SEARCH = schema("search", page={"type": "integer"})


class Chat(Adapter):
    name, library, model = "openai.chat", "openai", "gpt-4o-mini"

    def connect(self, server, *, is_async, retries, timeout):
        import openai

        make = openai.AsyncOpenAI if is_async else openai.OpenAI
        return make(base_url=server.url, api_key="test", max_retries=retries, timeout=timeout)

    def call(self, client, history, *, stream):
        create = client.chat.completions.create
        tools = {"tools": [SEARCH]}  # version 1.0 has no such parameter
        return create(model=self.model, messages=history, stream=stream, extra_body=tools)

    def close_stream(self, result):
        if hasattr(result, "close"):
            return result.close()
        return result.response.aclose() if hasattr(result, "__aiter__") else result.response.close()

    def answer(self, result, output):
        message = result.choices[0].message
        call_id = message.model_dump()["tool_calls"][0]["id"]
        if not hasattr(message.tool_calls[0], "id"):  # version 1.0 takes only dicts
            message = message.model_dump()
        return [message, {"role": "tool", "tool_call_id": call_id, "content": output}]

    def reply(self, *, cut=False):
        return wire.Send(wire.chat(finish="length" if cut else None))

    def cached_reply(self):
        usage = wire.usage(1000, prompt_tokens_details={"cached_tokens": 900})
        return wire.Send(wire.chat(usage=usage))

    def tool_reply(self):
        return wire.Send(wire.chat(calls=[wire.tool_call("search", {"page": 1})]))

    def stream(self, *, cut=False):
        return wire.sse(
            wire.chunk(delta={"role": "assistant", "content": ""}),
            wire.chunk("Do"),
            wire.chunk("ne."),
            wire.chunk(finish="length" if cut else "stop"),
            wire.chunk(choices=[], usage=wire.usage()),
        )

    def stream_error(self):
        return wire.sse({"error": {"message": "failed", "type": "server_error"}}).chunks[0]

    def error(self, status, message="failed"):
        return wire.error(status, message)


class Azure(Chat):
    name = "openai.azure"

    def connect(self, server, *, is_async, retries, timeout):
        import openai

        if not hasattr(openai, "AzureOpenAI"):
            pytest.skip("this SDK has no Azure client")
        make = openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI
        options = {"api_key": "test", "api_version": "2024-10-21"}
        return make(azure_endpoint=server.origin, max_retries=retries, timeout=timeout, **options)


class Responses(Chat):
    name = "openai.responses"
    opening = 4

    def connect(self, server, **options):
        import openai

        if not hasattr(openai, "responses"):
            pytest.skip("this SDK has no Responses API")
        return super().connect(server, **options)

    def call(self, client, history, *, stream):
        tools = [{"type": "function", **SEARCH["function"]}]
        return client.responses.create(model=self.model, input=history, tools=tools, stream=stream)

    def answer(self, result, output):
        (call,) = result.output
        return [call, {"type": "function_call_output", "call_id": call.call_id, "output": output}]

    def _ending(self, cut):
        reason = {"reason": "max_output_tokens"}
        return {"status": "incomplete", "incomplete_details": reason} if cut else {}

    def reply(self, *, cut=False):
        return wire.Send(wire.response(**self._ending(cut)))

    def cached_reply(self):
        cached = {"cached_tokens": 900}
        usage = {"input_tokens": 1000, "output_tokens": 5, "input_tokens_details": cached}
        return wire.Send(wire.response(usage=usage))

    def tool_reply(self):
        return wire.Send(wire.response(calls=[wire.tool_call("search", {"page": 1})]))

    def stream(self, *, cut=False):
        return wire.response_stream(**self._ending(cut))

    def stream_error(self):
        event = {"type": "error", "code": "server_error", "message": "failed"}
        return wire.sse(event, named=True).chunks[0]


ADAPTERS = [Chat(), Azure(), Responses()]
