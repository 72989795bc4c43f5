"""Read and write server-sent events."""

import re
from collections.abc import Iterator

from otel_agent.records.text import from_json
from otel_agent.records.wire import Json

EVENT_ENDS = (b"\n\n", b"\n\r\n")


class EventBuffer:
    """Holds the start of an event or line until its end arrives, or it grows past `limit`."""

    def __init__(self, limit: int, ends: tuple[bytes, ...] = EVENT_ENDS) -> None:
        self._limit, self._ends = limit, ends
        self._held = bytearray()

    def cut(self, data: bytes) -> bytes:
        """Adds `data`, then removes and returns all the events that are complete."""
        held = self._held
        start = max(len(held) - 2, 0)
        held += data
        stop = 0
        for end in self._ends:
            if (at := held.rfind(end, max(start, stop - len(end) + 1))) >= 0:
                stop = at + len(end)
        whole = bytes(held[:stop])
        del held[: stop if len(held) - stop <= self._limit else None]
        return whole

    def rest(self) -> bytes:
        rest, self._held = bytes(self._held), bytearray()
        return rest


def is_event_stream(body: bytes) -> bool:
    return re.match(rb"\s*(data|event|id|retry|):", body) is not None


def as_event(data: bytes) -> bytes:
    return b"data: " + data.replace(b"\n", b"\ndata: ") + b"\n\n"


def event_data(stream: bytes) -> Iterator[bytes]:
    """The data of each event that has any."""
    for event in stream.replace(b"\r\n", b"\n").split(b"\n\n"):
        if lines := re.findall(rb"(?m)^data: ?(.*)", event):
            yield b"\n".join(lines)


def unread_events(received: bytes, last_read: Json | None) -> tuple[list[Json], bool]:
    """The events after `last_read`, and whether the stream said `[DONE]`."""
    if b"\r" in received:
        received = received.replace(b"\r\n", b"\n")
    events: list[Json] = []
    done, stop = False, len(received)
    while stop > 0:  # backwards, because the SDK has nearly always read all but the last event
        start = received.rfind(b"\n\n", 0, stop) + 1
        lines, stop = received[start:stop].split(b"\n"), start - 1
        data = b"\n".join([line[5:] for line in lines if line.startswith(b"data:")])
        if data.strip() == b"[DONE]":
            done = True
        elif data and isinstance(event := from_json(data), dict):
            if event == last_read:
                return events[::-1], done
            events.append(event)
    # Events that the SDK reshaped cannot be lined up with ours, and must not be added twice.
    return events[::-1] if last_read is None else [], done
