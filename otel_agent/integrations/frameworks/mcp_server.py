"""MCP servers. A call is one step, which belongs to the caller wherever that is traced."""

from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from otel_agent.capture import state
from otel_agent.capture.activity import Activity
from otel_agent.capture.scope import current_scope
from otel_agent.capture.tools import begin_tool
from otel_agent.integrations.frameworks.mcp_client import declared_writes, read_reply
from otel_agent.integrations.frameworks.wrappers import around, cause_of
from otel_agent.integrations.patching import Patches
from otel_agent.safety.shield import shielded

_left_to_caller: ContextVar[bool] = ContextVar("otel_agent_left_to_caller", default=False)


@shielded
def _has_traced_caller(request: Any) -> bool:
    """One that we cannot see from here: a caller in this process hands us its tool."""
    return current_scope().tool is None and "traceparent" in (request.meta or ())


def _begin_request(_: Any, request: Any, *__: Any, **___: Any) -> Activity | None:
    name = (request.params or {}).get("name")
    if request.method != "tools/call" or not isinstance(name, str) or _left_to_caller.get():
        return None
    return begin_tool("mcp_server", name, lambda: request.params.get("arguments") or {})


def _serve(original: Any) -> Any:
    traced = around(_begin_request, read_reply)(original)

    async def __call__(self: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        token = _left_to_caller.set(bool(_has_traced_caller(request)))
        try:
            return await traced(self, request, *args, **kwargs)
        finally:
            with suppress(ValueError):  # collected unfinished, from some other context
                _left_to_caller.reset(token)

    return __call__


def _not_a_second_tool(original: Any) -> Any:
    """The SDK's span stays, as the server's side of the request. Ours is the tool's."""

    def otel_span(*args: Any, **options: Any) -> Any:
        attributes = options.get("attributes") or {}
        ours = state.setup is not None and current_scope().tool is not None
        if ours and attributes.get("gen_ai.operation.name") == "execute_tool":
            del attributes["gen_ai.operation.name"]
        return original(*args, **options)

    return otel_span


def _begin_tool(manager: Any, name: str, arguments: Any, *_: Any, **__: Any) -> Activity | None:
    if _left_to_caller.get():
        return None
    tool = manager.get_tool(name)
    return begin_tool(
        "mcp_tools",
        name,
        lambda: arguments,
        function=getattr(tool, "fn", None),
        writes=declared_writes(tool),
        exists=tool is not None,
    )


def install(patches: Patches) -> None:
    patches.wrap("mcp.server._otel", "OpenTelemetryMiddleware.__call__", _serve)
    patches.wrap("mcp.server._otel", "otel_span", _not_a_second_tool)


def install_tools(patches: Patches) -> None:
    tool = around(_begin_tool, read_reply, cause_of("ToolError", "UnexpectedToolError"))
    patches.wrap("mcp.server.mcpserver.tools.tool_manager", "ToolManager.call_tool", tool)
