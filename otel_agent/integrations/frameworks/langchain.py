"""LangChain's tools, and LangGraph's graphs. A graph inside a graph is a child run."""

import sys
from typing import Any

from otel_agent.capture.activity import Activity, Returned, is_handover
from otel_agent.capture.boundaries import begin_run
from otel_agent.capture.scope import current_scope
from otel_agent.capture.tools import begin_tool
from otel_agent.diagnosis.errors import is_pause
from otel_agent.integrations.frameworks.wrappers import around, label, noting_error
from otel_agent.integrations.patching import Patches
from otel_agent.safety.shield import shielded


def _begin_tool(tool: Any, tool_input: Any = None, *_: Any, **options: Any) -> Activity | None:
    def arguments() -> object:
        # Injected ones hold the whole state of the graph.
        without_injected = getattr(tool, "_filter_injected_args", dict)
        return without_injected(tool_input) if isinstance(tool_input, dict) else tool_input

    return begin_tool(
        "framework",
        tool.name,
        arguments,
        call_id=options.get("tool_call_id"),
        function=getattr(tool, "func", None) or getattr(tool, "coroutine", None),
    )


def _is(value: object, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(value).__mro__)


def _read_tool(result: Any) -> object:
    last = result[-1] if isinstance(result, list) and result else result
    if _is(last, "Command"):
        messages = last.update.get("messages") if isinstance(last.update, dict) else last.update
        last = messages[-1] if isinstance(messages, list) and messages else None
        result = Activity.UNKNOWN
    if _is(last, "ToolMessage"):
        return Returned(last.content, failed=last.status == "error")
    return result


def _begin_graph(graph: Any, input: Any = None, config: Any = None, **_: Any) -> Activity | None:
    given = [each or {} for each in (config, graph.config)]
    name = next((each["run_name"] for each in given if each.get("run_name")), graph.name)
    if name == "LangGraph":  # it has none of its own
        above = sys.modules["langchain_core.runnables.config"].var_child_runnable_config.get() or {}
        in_a_tool = current_scope().tool is not None
        name = None if in_a_tool else above.get("metadata", {}).get("langgraph_node")
    threads = [(each.get("configurable") or {}).get("thread_id") for each in given]
    thread = threads[1] if threads[0] is None else threads[0]
    return begin_run("framework", name, session_id=label(thread))


@shielded
def _note_pause(error: BaseException | None) -> None:
    run = current_scope().run
    if run and run.kind == "framework" and error and is_pause(error) and not is_handover(error):
        run.ledger.unfinished = True


def _noting_pause(original: Any) -> Any:
    # The outermost graph swallows the exception, and only some stream modes tell of it.
    def _suppress_interrupt(self: Any, kind: Any, error: Any, *args: Any) -> Any:
        _note_pause(error)
        return original(self, kind, error, *args)

    return _suppress_interrupt


def install(patches: Patches) -> None:
    module = "langchain_core.tools.base"
    for name in ("BaseTool.run", "BaseTool.arun"):
        patches.wrap(module, name, around(_begin_tool, _read_tool))
    for name in ("_handle_tool_error", "_handle_validation_error"):
        patches.wrap(module, name, noting_error)


def install_graphs(patches: Patches) -> None:
    for name in ("Pregel.stream", "Pregel.astream"):
        patches.wrap("langgraph.pregel.main", name, around(_begin_graph))
    patches.wrap("langgraph.pregel._loop", "PregelLoop._suppress_interrupt", _noting_pause)
