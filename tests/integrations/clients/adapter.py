"""What the contract suite needs to know of one model client.

To put a client under contract, add a file to `adapters/` that has `ADAPTERS = [YourAdapter()]`.
Import the client's library inside methods, so that the suite runs where it is not installed.
"""

from tests.support.provider import Send


class Adapter:
    name: str
    library: str  # as imported
    model: str  # one that the price table lists
    provider = "unknown"  # as named for a server on loopback
    modes = ("sync", "async")
    changing_headers = ()  # those that differ between two equal calls, such as a signature
    cannot = ()  # names of scenarios that make no sense for this client, without "test_"

    # The program's side. In async mode, any of these may return an awaitable.

    def connect(self, server, *, is_async, retries, timeout):
        """A client for `server.origin` that resends up to `retries` times, without a long wait."""
        raise NotImplementedError

    def disconnect(self, client):
        return client.close()

    def user(self, text):
        return {"role": "user", "content": text}

    def call(self, client, history, *, stream):
        """One call that offers the tool `search(page: integer)`."""
        raise NotImplementedError

    def events(self, result):
        """What the program iterates, given the result of a streamed call."""
        return result

    def close_stream(self, result):
        return result.close()

    def wait_until_idle(self):
        """For a client whose own threads hold a stream for a while."""

    def answer(self, result, output):
        """The messages that follow the history: the reply in `result`, then its tool's output."""
        raise NotImplementedError

    def plain(self, value):
        """A result or event as data that is equal for two equal calls."""
        return value.model_dump(warnings=False)

    def message(self, error):
        """The same for an exception."""
        return str(error)

    # The server's side. Every reply bills 10 tokens in and 5 out.

    def reply(self, *, cut=False) -> Send:
        """The text "Done.". `cut` says that it stopped at the output limit."""
        raise NotImplementedError

    def cached_reply(self) -> Send:
        """Instead 1,000 tokens in, of which 900 were read from the cache."""
        raise NotImplementedError

    def tool_reply(self) -> Send:
        """A call of `search` with {"page": 1}."""
        raise NotImplementedError

    def stream(self, *, cut=False) -> Send:
        """One event a chunk. After the first `opening` chunks there is text, but no finish."""
        raise NotImplementedError

    opening = 2

    def stream_error(self) -> bytes:
        """The chunk with which the server reports its own failure inside a stream."""
        raise NotImplementedError

    def error(self, status, message="failed") -> Send:
        raise NotImplementedError

    overflow_message = "This model's maximum context length is 8192 tokens."
