import base64
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_agent.formats.framing import AWS_CHUNKS, AWS_EVENTS, JSON_LINES, ReplyText, framed
from otel_agent.formats.sse import unread_events
from tests.support import bedrock

PIECE = {"text": "一\ntwo"}
CHUNK = bedrock.frame("chunk", {"bytes": base64.b64encode(json.dumps(PIECE).encode()).decode()})
STREAMS = [
    (JSON_LINES, [json.dumps(PIECE).encode() + b"\n"] * 2),
    (AWS_EVENTS, [bedrock.delta(**PIECE), bedrock.stream_error()]),
    (AWS_CHUNKS, [CHUNK, bedrock.stream_error()]),
]


def stored(framing, *pieces):
    text = ReplyText(framing, keep=True)
    for piece in pieces:
        text.add(piece)
    text.add(b"", ended=True)
    return text.release()


@pytest.mark.parametrize("framing, frames", STREAMS)
@given(st.integers(1, 200))
def test_a_stream_is_the_same_after_it_was_stored_however_it_arrived(framing, frames, size):
    whole = b"".join(frames)
    text = stored(framing, *(whole[at : at + size] for at in range(0, len(whole), size)))
    content_type, again = framed(text, None)

    assert len(unread_events(text, None)[0]) == len(again) == 2
    assert (content_type, stored(framing, *again)) == (framing.content_type, text)


@pytest.mark.parametrize("framing", [AWS_EVENTS, AWS_CHUNKS])
@given(st.integers(0, len(CHUNK) - 1), st.binary(max_size=40))
def test_a_damaged_frame_loses_nothing_before_it(framing, at, junk):
    damaged = CHUNK[:at] + bytes([CHUNK[at] ^ 1]) + CHUNK[at + 1 :]
    assert stored(framing, CHUNK + damaged + junk) == stored(framing, CHUNK)
