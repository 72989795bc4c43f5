"""Tools in a plain agent's loop, whether a hook sees them or only the history shows them."""

import json
import queue
import threading

import pytest

import otel_agent
from tests.support.agents import ask, schema, tool_loop, user
from tests.support.provider import chat, chunk, sse, tool_call, usage
from tests.support.telemetry import ours

PRICES = """
[models."gpt-4o-mini"]
input = 100_000
output = 0

[tools.Search]
cost = 0.25
"""


def search(query):
    if query.startswith("bad"):
        raise LookupError("no shelf")
    return query * 2


def asks(*queries, name="search", **options):
    return chat(calls=[tool_call(name, {"query": query}, **options) for query in queries])


def each(telemetry, name):
    return [ours(tool, name) for tool in telemetry.tools()]


@pytest.fixture(params=["inferred", "marked"])
def tools(request):
    return {"search": search if request.param == "inferred" else otel_agent.tool(search)}


def test_failures_in_a_row_are_retries_until_a_success(telemetry, provider, client, tools):
    provider.will(*map(asks, ["bad1", "bad2", "good", "bad3", "fine"]), chat())
    tool_loop(client, tools)

    assert each(telemetry, "retry_count") == [0, 1, 2, 0, 1]
    assert each(telemetry, "retry_reasons")[2] == ("tool_failed",) * 2
    assert ours(telemetry.run(), "run.retry_count") == telemetry.total("retries", level="tool") == 3


@pytest.mark.parametrize("id", [None, "call_0"])
def test_calls_side_by_side_are_not_tries_at_each_other(telemetry, provider, client, tools, id):
    provider.will(asks("bad1", "bad2", "bad3", id=id), chat())
    tool_loop(client, tools)
    assert each(telemetry, "retry_count") == [0, 0, 0]
    assert ours(telemetry.run(), "run.retry_count") == 0


def test_a_reply_is_wasted_only_if_all_of_its_tools_failed(telemetry, provider, client, tools):
    telemetry.start(PRICES)
    provider.will(asks("bad1", "bad2"), asks("bad3", "good"), asks("fine"), chat())
    tool_loop(client, tools)

    assert each(telemetry, "cost.amount") == [0.25] * 5
    assert set(each(telemetry, "cost.source")) == {"custom"}
    run = telemetry.run()
    assert ours(run, "run.cost") == pytest.approx(4 + 1.25) == telemetry.total("cost")
    assert ours(run, "run.wasted_cost") == pytest.approx(1) == telemetry.total("wasted_cost")


def test_a_tool_without_a_price_has_no_cost(telemetry, provider, client, tools):
    provider.will(asks("a"), chat())
    tool_loop(client, tools)
    assert each(telemetry, "cost.amount") == each(telemetry, "cost.source") == [None]


def test_made_up_names_make_no_series(telemetry, provider, client, tools):
    provider.will(*(asks("a", name=f"search_{n}") for n in range(20)), asks("a"), chat())
    tool_loop(client, tools)
    series = {point.attributes["tool"] for point in telemetry.points("otel_agent.tool_calls")}
    assert series == {"search", "unknown"}
    assert telemetry.total("tool_calls", tool="unknown", outcome="failed") == 20


@pytest.mark.parametrize("id", [None, "call_0"])
def test_each_result_goes_with_its_own_call(telemetry, provider, client, tools, id):
    provider.will(asks("a", "bad", "ccc", id=id), asks("dddd", id=id), chat())
    tool_loop(client, tools)
    assert [tool.status.is_ok for tool in telemetry.tools()] == [True, False, True, True]
    sizes = each(telemetry, "tool.result_chars")
    assert [sizes[0], *sizes[2:]] == [2, 6, 8]


def test_marked_and_inferred_tools_hash_alike(telemetry, provider, client):
    for function in (search, otel_agent.tool(search)):
        provider.will(asks("a"), chat())
        tool_loop(client, {"search": function})
    assert each(telemetry, "tool.inferred") == [True, False]
    assert len(set(each(telemetry, "input_hash"))) == 1


def test_an_inferred_tool_spans_the_gap_between_two_calls(telemetry, provider, client):
    provider.will(asks("a"), chat())
    tool_loop(client, {"search": search})
    (tool,), (first, second) = telemetry.tools(), telemetry.calls()
    assert (tool.start_time, tool.end_time) == (first.end_time, second.start_time)


def test_a_loop_inside_a_tool_keeps_its_inferred_tools_inside(telemetry, provider, client):
    @otel_agent.tool
    def delegate(query):
        return tool_loop(client, {"search": search}, query)

    provider.will(asks("deeper", name="delegate"), asks("a"), chat(), chat())
    tool_loop(client, {"delegate": delegate})
    outer, inner = telemetry.tools()
    assert inner.parent.span_id == outer.context.span_id
    assert ours(telemetry.run(), "run.rounds") == 4


@pytest.mark.parametrize(
    ("offered", "arguments", "function"),
    [
        ("web", {"query": "a"}, otel_agent.tool(search)),
        ("shelf__getTime", {}, otel_agent.tool("get_time")(lambda: "noon")),
        ("web", {"query": "a"}, lambda query: otel_agent.tool(lambda **_: "x")(query=query, me=1)),
    ],
)
def test_a_function_offered_under_another_name_is_one_step(
    telemetry, provider, client, offered, arguments, function
):
    provider.will(chat(calls=[tool_call(offered, arguments)]), chat())
    tool_loop(client, {offered: function})
    assert [tool.name for tool in telemetry.tools()] == [f"execute_tool {offered}"]
    assert each(telemetry, "tool.inferred") == [False]


def test_the_programs_own_tries_are_retries_and_the_reply_is_not_wasted(
    telemetry, provider, client
):
    answers = iter([TimeoutError(), TimeoutError(), "found"])

    @otel_agent.tool("search")
    def flaky(query):
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    def patiently(query):
        for _ in range(3):
            try:
                return flaky(query)
            except TimeoutError:
                continue

    provider.will(asks("a"), chat())
    tool_loop(client, {"search": patiently})
    assert each(telemetry, "retry_count") == [0, 1, 2]
    assert ours(telemetry.run(), "run.wasted_cost") == 0


def test_the_programs_own_calls_keep_their_own_arguments(telemetry, provider, client):
    marked = otel_agent.tool("search")(lambda query: "the same")
    provider.will(asks("a"), chat())
    tool_loop(client, {"search": lambda query: [marked(each) for each in (query, "b", "c", "d")]})
    assert len(set(each(telemetry, "input_hash"))) == 4
    assert ours(telemetry.run(), "run.findings") == ()


def test_a_tool_run_while_the_reply_streams_is_not_inferred_too(telemetry, provider, client):
    calls = [tool_call("search", {"query": query}) for query in "ab"]
    deltas = [chunk(delta={"tool_calls": [{"index": n, **call}]}) for n, call in enumerate(calls)]
    provider.will(
        sse(*deltas, chunk(finish="tool_calls"), chunk(choices=[], usage=usage())), chat()
    )

    messages = [*user(), {"role": "assistant", "tool_calls": calls}]
    for piece in ask(client, stream=True, tools=[schema("search")]):
        for call in (piece.choices and piece.choices[0].delta.tool_calls) or ():
            result = otel_agent.tool(search)(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    ask(client, messages, tools=[schema("search")])

    assert each(telemetry, "tool.inferred") == [False, False]
    assert ours(telemetry.run(), "run.rounds") == 2


def test_a_tool_run_by_a_worker_from_before_the_run_joins_it(telemetry, provider, client):
    jobs, results = queue.Queue(), queue.Queue()
    worker = threading.Thread(target=lambda: results.put(otel_agent.tool(search)(jobs.get())))
    worker.start()
    provider.will(asks("a"), chat())
    with otel_agent.run():
        tool_loop(client, {"search": lambda query: jobs.put(query) or results.get()})
    worker.join()
    assert each(telemetry, "tool.inferred") == [False]
    assert ours(telemetry.run(), "run.tool_calls") == 1


def test_a_result_that_the_tool_cut_is_flagged(telemetry, provider, client, tools):
    provider.will(asks("a page [truncated]"), chat())
    tool_loop(client, tools)
    assert each(telemetry, "truncated_flags") == [("tool_result",)]
