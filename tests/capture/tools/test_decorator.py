"""A marked function is the function that it was."""

import asyncio
import copy
import functools
import gc
import inspect
import logging
import pickle
import typing
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import pydantic
import pytest
from opentelemetry import trace

import otel_agent
from tests.support.telemetry import ours


@otel_agent.tool
def search(query: str, limit: int = 3) -> str:
    """Search the shelf."""
    return query * limit


def unmarked(query):
    return query


class Shelf:
    def __init__(self, title="Emma"):
        self.title = title

    @otel_agent.tool
    def find(self, query):
        return self.title + query

    @otel_agent.tool
    async def find_later(self, query):
        return self.title + query

    @otel_agent.tool
    @functools.cache  # noqa: B019
    def cached(self, query):
        return self.title + query

    @classmethod
    @otel_agent.tool
    def class_outside(cls, query):
        return cls().title + query

    @otel_agent.tool
    @classmethod
    def class_inside(cls, query):
        return cls().title + query

    @staticmethod
    @otel_agent.tool
    def static_outside(query):
        return "Emma" + query

    @otel_agent.tool()
    @staticmethod
    def static_inside(query):
        return "Emma" + query


def passing_through(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        return function(*args, **kwargs)

    return call


def names(telemetry):
    return [tool.attributes["gen_ai.tool.name"] for tool in telemetry.tools()]


def test_it_looks_like_the_function():
    assert (search.__name__, search.__doc__, search.__module__) == (
        "search",
        "Search the shelf.",
        __name__,
    )
    assert inspect.getdoc(search) == "Search the shelf."
    assert str(inspect.signature(search)) == "(query: str, limit: int = 3) -> str"
    assert type(search).__annotations__ == {}  # reading these must not hide the function's
    assert typing.get_type_hints(search) == {"query": str, "limit": int, "return": str}
    assert inspect.isfunction(search) and "def search" in inspect.getsource(search)
    assert list(inspect.signature(Shelf().find).parameters) == ["query"]
    assert inspect.iscoroutinefunction(Shelf().find_later)
    assert asyncio.iscoroutinefunction(Shelf.find_later)
    assert pydantic.validate_call(search)("a", "2") == "aa"


def test_pydantic_does_not_take_it_for_a_record():
    class Record(pydantic.BaseModel, from_attributes=True):
        title: str = ""

    assert pydantic.TypeAdapter(Record | typing.Callable).validate_python(search) is search


def test_it_does_nothing_while_we_are_off(telemetry):
    otel_agent.uninstrument()
    assert search("a") == "aaa"
    assert asyncio.run(Shelf().find_later("!")) == "Emma!"
    assert telemetry.spans() == []


@pytest.mark.parametrize(
    "name",
    ["find", "cached", "class_outside", "class_inside", "static_outside", "static_inside"],
)
def test_every_kind_of_method(telemetry, name):
    assert getattr(Shelf(), name)("!") == "Emma!"
    assert names(telemetry) == [name]


def test_partials_builtins_and_objects(telemetry):
    class Later:
        async def __call__(self, query):
            await asyncio.sleep(0)
            return query

    assert otel_agent.tool(functools.partial(unmarked, "a"))() == "a"
    assert otel_agent.tool(max)(1, 2) == 2
    assert asyncio.run(otel_agent.tool(Later())("abc")) == "abc"
    assert names(telemetry) == ["unmarked", "max", "Later"]
    assert [ours(tool, "tool.result_chars") for tool in telemetry.tools()] == [1, 1, 3]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_copies_and_pickles_work_and_are_traced(telemetry, clone):
    assert clone(search) is search
    assert clone(Shelf("Kim").find)("!") == "Kim!"
    assert clone({"tools": [Shelf.find]})["tools"][0](Shelf(), "!") == "Emma!"
    assert names(telemetry) == ["find", "find"]
    assert clone(otel_agent.tool(unmarked))("a") == "a"
    assert clone(otel_agent.tool("named")(Shelf("Kim").find))("!") == "Kim!"


def test_the_same_arguments_hash_alike_however_they_are_passed(telemetry):
    search("a", 2), search(limit=2, query="a"), search("b", 2)
    first, second, third = (ours(tool, "input_hash") for tool in telemetry.tools())
    assert first == second != third


def test_the_exception_is_the_same_and_only_its_type_is_exported(telemetry):
    raised = LookupError("a " + "secret")

    @otel_agent.tool
    def broken():
        raise raised

    with pytest.raises(LookupError) as caught:
        broken()
    assert caught.value is raised and raised.__context__ is None
    (tool,) = telemetry.tools()
    assert (tool.attributes["error.type"], tool.status.is_ok) == ("LookupError", False)
    assert "secret" not in tool.to_json()


def test_a_call_that_python_refuses_is_a_failure_of_a_coroutine_too(telemetry):
    with pytest.raises(TypeError):
        Shelf().find_later(title="a")
    assert [tool.attributes["error.type"] for tool in telemetry.tools()] == ["TypeError"]


class Unserializable(pydantic.BaseModel):
    @pydantic.model_serializer
    def refuse(self):
        raise KeyError

    def model_dump(self, **_):
        raise KeyError


@dataclass
class Book:
    title: str


@pytest.mark.parametrize(
    ("result", "failed", "chars"),
    [
        ("The error rate fell.", False, 20),
        ({"error": None, "n": 1}, False, 20),
        (Book("Emma"), False, 16),
        ([{"type": "file", "name": "a"}], False, 28),
        ([{"type": "text", "text": "abc"}, {"type": "image", "data": "A" * 999}], False, 3),
        (object(), False, None),
        (Unserializable(), False, None),
        ("Error: no shelf", True, 15),
        ({"error": "no shelf"}, True, 20),
        ({"isError": True, "content": []}, True, 0),
        (LookupError("no shelf"), True, None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_result_is_judged_by_its_shape(telemetry, result, failed, chars):
    assert otel_agent.tool(lambda given: given)(result) is result
    (tool,) = telemetry.tools()
    assert (not tool.status.is_ok, ours(tool, "tool.result_chars")) == (failed, chars)
    assert telemetry.total("tool_calls", outcome="failed") == failed


@pytest.mark.parametrize("name", ["GraphInterrupt", "ApprovalRequired", "CallDeferred"])
def test_a_pause_is_raised_again_and_is_no_failure(telemetry, name):
    pause = type(name, (Exception,), {})

    @otel_agent.tool
    def ask_first():
        raise pause

    with pytest.raises(pause), otel_agent.run():
        ask_first()
    assert all(span.status.is_ok for span in telemetry.spans())
    assert ours(telemetry.run(), "run.outcome") == "unfinished"
    assert telemetry.total("tool_calls") == telemetry.total("tool_calls", outcome="paused") == 1


def test_a_cancelled_tool_has_not_failed(telemetry):
    async def main():
        task = asyncio.create_task(otel_agent.tool(asyncio.Event().wait)())
        await asyncio.sleep(0)
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
    assert telemetry.total("tool_calls") == telemetry.total("tool_calls", outcome="cancelled") == 1


def test_a_tool_inside_a_tool_is_its_child_and_recursion_is_one_step(telemetry):
    @otel_agent.tool
    def walk(depth):
        if not depth:
            raise LookupError
        try:
            return walk(depth - 1)
        except LookupError:
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(search, "a").result()

    assert walk(3) == "aaa"
    outer, inner = telemetry.tools()
    assert inner.parent.span_id == outer.context.span_id
    assert outer.status.is_ok


@pytest.mark.parametrize("disguise", [lambda function: function, passing_through])
def test_a_coroutine_that_is_never_started_warns_of_nothing_and_holds_no_run(telemetry, disguise):
    @otel_agent.tool
    @disguise
    async def later():
        pass

    with warnings.catch_warnings(action="error"), otel_agent.run():
        later().close()
    assert len(telemetry.ended("invoke_agent")) == 1


@pytest.mark.parametrize("disguise", [lambda function: function, passing_through])
def test_a_generator_gets_what_is_sent_and_thrown_and_returns(telemetry, disguise):
    cleaned = []

    @otel_agent.tool
    @disguise
    def talk():
        try:
            heard = yield "ready"
            try:
                yield heard
            except KeyError:
                yield "caught"
            return "bye"
        finally:
            cleaned.append(trace.get_current_span().name)

    talking = talk()
    assert inspect.isgenerator(talking) and talking.__name__ == "talk"
    assert [next(talking), talking.send("hi"), talking.throw(KeyError())] == [
        "ready",
        "hi",
        "caught",
    ]
    assert not trace.get_current_span().is_recording()
    with pytest.raises(StopIteration) as stop:
        next(talking)
    assert stop.value.value == "bye"

    next(closed := talk())
    closed.close()
    next(failing := talk())
    with pytest.raises(OSError):
        failing.throw(OSError())
    assert cleaned == ["execute_tool talk"] * 3
    assert [t.attributes.get("error.type") for t in telemetry.tools()] == [None, None, "OSError"]


def test_a_dropped_generator_ends_when_it_last_ran(telemetry):
    @otel_agent.tool
    def pages():
        yield from range(3)

    cycle = [pages()]
    cycle.append(cycle)
    next(cycle[0])
    search("a")
    del cycle
    gc.collect()
    dropped, later = telemetry.tools()
    assert dropped.end_time <= later.start_time and dropped.status.is_ok


def test_a_context_manager_is_still_one(telemetry):
    @contextmanager
    @otel_agent.tool
    def opened():
        yield "file"

    with opened() as value:
        assert value == "file"
    assert names(telemetry) == ["opened"]


def test_an_async_generator_gets_what_is_sent_and_thrown(telemetry, caplog):
    cleaned, kept = [], []

    @otel_agent.tool
    async def talk():
        try:
            heard = yield "ready"
            try:
                yield heard
            except KeyError:
                yield "caught"
        finally:
            await asyncio.sleep(0)
            cleaned.append(trace.get_current_span().name)

    async def main():
        talking = talk()
        said = [await anext(talking), await talking.asend("hi"), await talking.athrow(KeyError())]
        assert said == ["ready", "hi", "caught"]
        assert not trace.get_current_span().is_recording()
        assert [each async for each in talking] == []

        await anext(elsewhere := talk())
        await asyncio.ensure_future(elsewhere.aclose())
        kept.append(talk())  # the loop closes it as it shuts down
        await anext(kept[0])

    with caplog.at_level(logging.WARNING):
        asyncio.run(main())
    assert inspect.isasyncgenfunction(talk)
    assert cleaned == ["execute_tool talk"] * 3
    assert [tool.status.is_ok for tool in telemetry.tools()] == [True] * 3
    assert caplog.records == []
