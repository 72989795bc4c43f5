from otel_agent.policies.replay.request_diff import MAX_LINES, Sent, request_diff
from otel_agent.records.wire import Message


def sent(*texts, tools="", **options):
    return Sent("openai.chat", options, tools, [Message("user", text) for text in texts])


def test_a_change_deep_in_a_long_line_is_shown():
    lines = request_diff(sent("a " * 9000 + "old end"), sent("a " * 9000 + "new end"))
    assert [line[0] + line[-7:] for line in lines[-2:]] == ["-old end", "+new end"]
    assert max(map(len, lines)) < 80


def test_options_tools_and_an_added_message_each_get_a_heading():
    old = sent("a", model="small", tools=[{"name": "get"}])
    lines = request_diff(old, sent("a", "b", model="large", tools=[{"name": "put"}]))
    headings = [line for line in lines if line[0] not in "+- "]
    assert headings == ["options:", "tools:", "message 2 (1 recorded, 2 now), user:"]
    assert {'- model: "small"', '+ model: "large"', "+ b"} <= set(lines)


def test_trailing_space_is_made_visible():
    assert request_diff(sent("a"), sent("a "))[-2:] == ["- a", '+ "a "']


def test_a_large_difference_stays_short():
    assert len(request_diff(sent("a\n" * 50_000), sent("b\n" * 50_000))) <= MAX_LINES + 2
