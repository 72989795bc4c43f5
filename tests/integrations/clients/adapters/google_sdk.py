import asyncio

from tests.integrations.clients.adapter import Adapter
from tests.support import google
from tests.support.provider import Send

PAGE = {"type": "OBJECT", "properties": {"page": {"type": "INTEGER"}}}
CONFIG = {"tools": [{"function_declarations": [{"name": "search", "parameters": PAGE}]}]}


class GoogleServer(Adapter):
    model = google.MODEL
    overflow_message = "The input token count (9000) exceeds the maximum number of tokens allowed."

    def reply(self, *, cut=False):
        return Send(google.reply(finish="MAX_TOKENS" if cut else "STOP"))

    def cached_reply(self):
        return Send(google.reply(usageMetadata=google.usage(1000, cachedContentTokenCount=900)))

    def tool_reply(self):
        return Send(google.reply(google.call("search", page=1)))

    def stream(self, *, cut=False):
        return google.text_stream("MAX_TOKENS" if cut else "STOP")

    def stream_error(self):
        return google.stream(google.error(500).body).chunks[0]

    def error(self, status, message="failed"):
        return google.error(status, message)


class Gemini(GoogleServer):
    name, library, vertex = "google.gemini", "google.genai", False
    cannot = ("resend_after_a_hang_up",)  # only over aiohttp, which has a test of its own

    def connect(self, server, *, is_async, retries, timeout):
        self.whole = google.connect(server, vertex=self.vertex, retries=retries, timeout=timeout)
        return self.whole.aio if is_async else self.whole

    def disconnect(self, client):
        return client.aclose() if hasattr(client, "aclose") else client.close()

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def call(self, client, history, *, stream):
        models = client.models
        generate = models.generate_content_stream if stream else models.generate_content
        return generate(model=self.model, contents=history, config=CONFIG)

    async def close_stream(self, result):
        if not hasattr(result, "aclose"):
            return result.close()
        await result.aclose()
        for _ in range(20):  # the SDK leaves its inner generators to the event loop
            await asyncio.sleep(0)

    def answer(self, result, output):
        part = {"function_response": {"name": "search", "response": {"output": output}}}
        return [result.candidates[0].content, {"role": "user", "parts": [part]}]


class Vertex(Gemini):
    name, vertex = "google.vertex", True


ADAPTERS = [Gemini(), Vertex()]
