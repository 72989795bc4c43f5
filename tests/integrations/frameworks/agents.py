"""An agent in each framework, as its own manual writes one. Each takes plain functions as tools."""

import asyncio
import inspect
import json
import warnings
from functools import partial, wraps

import openai

from tests.integrations.clients.anthropic_wire import MODEL as CLAUDE
from tests.support import google
from tests.support.agents import schema, user

GPT = "gpt-4o-mini"
TASK = "Find it."


def as_coroutine(function):
    @wraps(function)
    async def call(*args, **kwargs):
        await asyncio.sleep(0)
        return function(*args, **kwargs)

    return function if inspect.iscoroutinefunction(function) else call


def async_openai(model):
    return openai.AsyncOpenAI(base_url=model.url, api_key="test", max_retries=0)


def openai_agent(model, tools, name="researcher", chat=False, **options):
    import agents

    kind = agents.OpenAIChatCompletionsModel if chat else agents.OpenAIResponsesModel
    tools = [agents.function_tool(each) if inspect.isroutine(each) else each for each in tools]
    return agents.Agent(name, model=kind(GPT, async_openai(model)), tools=tools, **options)


def agents_run(model, tools):
    from agents import Runner

    return asyncio.run(Runner.run(openai_agent(model, tools), TASK, max_turns=50)).final_output


def agents_run_sync(model, tools):
    from agents import Runner

    return Runner.run_sync(openai_agent(model, tools, chat=True), TASK, max_turns=50).final_output


def agents_run_streamed(model, tools):
    from agents import Runner

    async def main():
        agent = openai_agent(model, map(as_coroutine, tools))
        result = Runner.run_streamed(agent, TASK, max_turns=50)
        async for _ in result.stream_events():
            pass
        return result.final_output

    return asyncio.run(main())


def chat_openai(model):
    from langchain_openai import ChatOpenAI

    # Its own clients are cached for the process, and would outlive a test's event loop.
    return ChatOpenAI(
        model=GPT,
        base_url=model.url,
        api_key="test",
        max_retries=0,
        stream_usage=True,
        use_responses_api=False,
        http_async_client=openai.DefaultAsyncHttpxClient(),
    )


def graph(model, tools, name="researcher", **options):
    from langgraph.prebuilt import ToolNode, create_react_agent

    node = ToolNode(list(tools), handle_tool_errors=True)
    with warnings.catch_warnings(action="ignore"):
        return create_react_agent(chat_openai(model), node, name=name, **options)


def graph_invoke(model, tools):
    return graph(model, tools).invoke({"messages": TASK})["messages"][-1].content


def graph_ainvoke(model, tools):
    state = asyncio.run(graph(model, map(as_coroutine, tools)).ainvoke({"messages": TASK}))
    return state["messages"][-1].content


def graph_astream(model, tools):
    async def main():
        stream = graph(model, tools).astream({"messages": TASK}, stream_mode="messages")
        return [piece.content async for piece, _ in stream if piece.content][-1]

    return asyncio.run(main())


def langchain_loop(model, tools):
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import tool

    by_name = {each.__name__: tool(each) for each in tools}
    chat, messages = chat_openai(model).bind_tools(list(by_name.values())), user(TASK)
    while (reply := chat.invoke(messages)).tool_calls:
        messages.append(reply)
        for call in reply.tool_calls:
            try:
                result = by_name[call["name"]].invoke(call["args"])
            except Exception:
                result = "That did not work."
            messages.append(ToolMessage(result, tool_call_id=call["id"]))
    return reply.content


def pydantic_agent(model, tools, name="researcher", **options):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    chat = OpenAIChatModel(GPT, provider=OpenAIProvider(openai_client=async_openai(model)))
    return Agent(chat, name=name, tools=list(tools), **{"retries": 50, **options})


def _asking_to_retry(function):
    from pydantic_ai import ModelRetry

    @wraps(function)
    def call(*args, **kwargs):
        try:
            return function(*args, **kwargs)
        except Exception as error:
            raise ModelRetry("That did not work.") from error

    return call


def pydantic_run_sync(model, tools):
    return pydantic_agent(model, map(_asking_to_retry, tools)).run_sync(TASK).output


def pydantic_run_stream(model, tools):
    async def main():
        async with pydantic_agent(model, map(_asking_to_retry, tools)).run_stream(TASK) as result:
            return await result.get_output()

    return asyncio.run(main())


def claude_runner(model, tools, is_async=False, client_options=None, **options):
    import anthropic

    kind = anthropic.AsyncAnthropic if is_async else anthropic.Anthropic
    client = kind(base_url=model.origin, api_key="test", max_retries=0, **client_options or {})
    mark = anthropic.beta_async_tool if is_async else anthropic.beta_tool
    return client.beta.messages.tool_runner(
        model=CLAUDE, max_tokens=100, messages=user(TASK), tools=list(map(mark, tools)), **options
    )


def anthropic_runner(model, tools, **options):
    return claude_runner(model, tools, **options).until_done().content[0].text


def anthropic_runner_async(model, tools):
    runner = claude_runner(model, map(as_coroutine, tools), is_async=True, stream=True)
    return asyncio.run(runner.until_done()).content[0].text


def anthropic_runner_by_hand(model, tools):
    runner = claude_runner(model, tools)
    for message in runner:
        runner.generate_tool_call_response()
        last = message
    return last.content[0].text


def anthropic_runner_eager(model, tools):
    for stream in claude_runner(model, tools, stream=True, run_tools_eagerly=True):
        last = stream.get_final_message()
    return last.content[0].text


def _registered(kind, function, finish=lambda execute: execute):
    def execute(arguments):
        try:  # this runner stops at a tool's exception
            return function(**arguments)
        except Exception:
            return "Error: that did not work."

    offered = schema(function.__name__, query={"type": "string"})["function"]
    return kind({"type": "function", **offered, "strict": False}, finish(execute))


def openai_runner(model, tools, **options):
    from openai.lib.responses_tool_runner import RegisteredFunction, ResponsesToolRunner

    runner = ResponsesToolRunner(functions=[_registered(RegisteredFunction, t) for t in tools])
    client = openai.OpenAI(base_url=model.url, api_key="test", max_retries=0)
    return runner.run(client, {"model": GPT, "input": TASK}, max_steps=50, **options).output_text


def openai_runner_async(model, tools):
    from openai.lib.responses_tool_runner import AsyncRegisteredFunction, AsyncResponsesToolRunner

    functions = [_registered(AsyncRegisteredFunction, each, as_coroutine) for each in tools]
    runner = AsyncResponsesToolRunner(functions=functions)
    run = runner.run(async_openai(model), {"model": GPT, "input": TASK}, max_steps=50)
    return asyncio.run(run).output_text


def _gemini_request(tools):
    config = {"tools": list(tools), "automatic_function_calling": {"maximum_remote_calls": 50}}
    return {"model": google.MODEL, "contents": TASK, "config": config}


def google_functions(model, tools):
    client = google.connect(model)
    return client.models.generate_content(**_gemini_request(tools)).text


def google_functions_async(model, tools):
    client = google.connect(model)
    first, *rest = tools
    request = _gemini_request([as_coroutine(first), *rest])
    return asyncio.run(client.aio.models.generate_content(**request)).text


def google_functions_streamed(model, tools):
    client = google.connect(model)
    return list(client.models.generate_content_stream(**_gemini_request(tools)))[-1].text


def mcp_server(tools):
    try:
        from mcp.server.mcpserver import MCPServer
    except ImportError:
        from mcp.server.fastmcp import FastMCP as MCPServer

    server = MCPServer("shelf")
    for each in tools:
        server.tool()(each)
    return server


def mcp_client(server, **options):
    import mcp

    if hasattr(mcp, "Client"):
        return mcp.Client(server, **options)
    from mcp.shared.memory import create_connected_server_and_client_session

    return create_connected_server_and_client_session(server)


def mcp_loop(model, tools, **options):
    async def answer(session, call):
        result = await session.call_tool(call.function.name, json.loads(call.function.arguments))
        return {"role": "tool", "tool_call_id": call.id, "content": result.content[0].text}

    async def main():
        chat, messages = async_openai(model).chat.completions, user(TASK)
        async with mcp_client(mcp_server(tools), **options) as session:
            offered = [schema(each.name) for each in (await session.list_tools()).tools]
            while True:
                reply = await chat.create(model=GPT, messages=messages, tools=offered)
                if not (message := reply.choices[0].message).tool_calls:
                    return message.content
                answers = [answer(session, call) for call in message.tool_calls]
                messages += [message, *await asyncio.gather(*answers)]

    return asyncio.run(main())


AGENTS = {
    each.__name__: each
    for each in (
        *(agents_run, agents_run_sync, agents_run_streamed),
        *(graph_invoke, graph_ainvoke, graph_astream, langchain_loop),
        *(pydantic_run_sync, pydantic_run_stream),
        *(anthropic_runner, anthropic_runner_async, anthropic_runner_by_hand),
        *(anthropic_runner_eager, openai_runner, openai_runner_async),
        *(google_functions, google_functions_async, google_functions_streamed),
        mcp_loop,
    )
} | {
    "openai_runner_eager": partial(openai_runner, stream=True, eager=True),
    "mcp_loop_over_json_rpc": partial(mcp_loop, mode="legacy"),
}
