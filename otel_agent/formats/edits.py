"""Edit a request in each wire format, for the settings that ask for it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from otel_agent.formats.fields import items, table, text
from otel_agent.records.text import to_text
from otel_agent.records.wire import Json

# From a result's call id or tool name, and its text, to the text to send.
Shorten = Callable[[str, str], str]


class Editor(Protocol):
    """One wire format. Each method leaves `body` as it is: the program owns its messages."""

    def with_model(self, body: Json, model: str) -> Json: ...

    def as_last_round(self, body: Json, notice: str) -> Json:
        """The request with its tools turned off, and `notice` as the user's last message."""

    def with_short_results(self, body: Json, shorten: Shorten) -> Json:
        """Returns `body` itself where no result changed."""


def _each(holder: Any, key: str, edit: Callable[[Any], Any]) -> Any:
    """`holder` with `edit` applied to each item under `key`; itself where none changed."""
    before = items(table(holder).get(key))
    after = [edit(item) for item in before]
    same = all(old is new for old, new in zip(before, after, strict=True))
    return holder if same else {**table(holder), key: after}


def _short(holder: Any, key: str, call: Any, shorten: Shorten) -> Any:
    """Shorten the text under `key`, or each text part of a list there."""
    value = table(holder).get(key)
    if not isinstance(value, str):
        return _each(holder, key, lambda part: _short(part, "text", call, shorten))
    short = shorten(text(call), value)
    return holder if short is value else {**table(holder), key: short}


def _short_object(holder: Any, key: str, call: Any, shorten: Shorten) -> Any:
    """The same for a result that is sent as an object; a clipped one is no longer JSON."""
    whole = to_text(table(holder).get(key))
    short = shorten(text(call), whole)
    return holder if short is whole else {**table(holder), key: {"output": short}}


def _with_user_part(messages: Sequence[Any], key: str, part: Json) -> list[Any]:
    """Add a part to the user's last message, for formats whose roles must alternate."""
    last = table(messages[-1]) if messages else {}
    if last.get("role") != "user" or not items(last.get(key)):
        return [*messages, {"role": "user", key: [part]}]
    return [*messages[:-1], {**last, key: [*last[key], part]}]


class _Chat:
    def with_model(self, body: Json, model: str) -> Json:
        return {**body, "model": model}

    def as_last_round(self, body: Json, notice: str) -> Json:
        messages = [*items(body.get("messages")), {"role": "user", "content": notice}]
        switch = {"tool_choice": "none"} if body.get("tools") else {}
        legacy = {"function_call": "none"} if body.get("functions") else {}
        return {**body, "messages": messages, **switch, **legacy}

    def with_short_results(self, body: Json, shorten: Shorten) -> Json:
        def edit(raw: Any) -> Any:
            message = table(raw)
            if message.get("role") not in ("tool", "function"):
                return raw
            return _short(raw, "content", message.get("tool_call_id", message.get("name")), shorten)

        return table(_each(body, "messages", edit))


class _Ollama(_Chat):
    def as_last_round(self, body: Json, notice: str) -> Json:
        if "messages" not in body:
            return {**body, "prompt": f"{text(body.get('prompt'))}\n\n{notice}"}
        return super().as_last_round({**body, "tools": []}, notice)


class _Responses(_Chat):
    def as_last_round(self, body: Json, notice: str) -> Json:
        given = body.get("input")
        before = [{"role": "user", "content": given}] if isinstance(given, str) else items(given)
        switch = {"tool_choice": "none"} if body.get("tools") else {}
        return {**body, "input": [*before, {"role": "user", "content": notice}], **switch}

    def with_short_results(self, body: Json, shorten: Shorten) -> Json:
        def edit(raw: Any) -> Any:
            item = table(raw)
            if item.get("type") not in ("function_call_output", "custom_tool_call_output"):
                return raw
            return _short(raw, "output", item.get("call_id"), shorten)

        return table(_each(body, "input", edit))


class _Messages(_Chat):
    def as_last_round(self, body: Json, notice: str) -> Json:
        messages = _with_user_part(
            items(body.get("messages")), "content", {"type": "text", "text": notice}
        )
        switch = {"tool_choice": {"type": "none"}} if body.get("tools") else {}
        return {**body, "messages": messages, **switch}

    def with_short_results(self, body: Json, shorten: Shorten) -> Json:
        def edit(raw: Any) -> Any:
            block = table(raw)
            if block.get("type") != "tool_result":
                return raw
            return _short(raw, "content", block.get("tool_use_id"), shorten)

        return table(_each(body, "messages", lambda message: _each(message, "content", edit)))


class _Google(_Chat):
    def as_last_round(self, body: Json, notice: str) -> Json:
        contents = [*items(body.get("contents")), {"role": "user", "parts": [{"text": notice}]}]
        config = {**table(body.get("toolConfig")), "functionCallingConfig": {"mode": "NONE"}}
        return {
            **body,
            "contents": contents,
            **({"toolConfig": config} if body.get("tools") else {}),
        }

    def with_short_results(self, body: Json, shorten: Shorten) -> Json:
        def edit(part: Any) -> Any:
            key = "function_response" if "function_response" in table(part) else "functionResponse"
            result = table(part).get(key)
            short = result and _short_object(result, "response", table(result).get("name"), shorten)
            return part if short is result else {**part, key: short}

        return table(_each(body, "contents", lambda content: _each(content, "parts", edit)))


class _Converse:
    def with_model(self, body: Json, model: str) -> Json:
        return {**body, "modelId": model}

    def as_last_round(self, body: Json, notice: str) -> Json:
        # Converse cannot turn tools off once the history holds one, so we send only the notice.
        return {
            **body,
            "messages": _with_user_part(items(body.get("messages")), "content", {"text": notice}),
        }

    def with_short_results(self, body: Json, shorten: Shorten) -> Json:
        def edit(block: Any) -> Any:
            result = table(block).get("toolResult")
            call = text(table(result).get("toolUseId"))

            def edit_part(part: Any) -> Any:
                whole = to_text(table(part).get("text", table(part).get("json", "")))
                return part if (short := shorten(call, whole)) is whole else {"text": short}

            short = _each(result, "content", edit_part)
            return block if short is result else {**block, "toolResult": short}

        return table(_each(body, "messages", lambda message: _each(message, "content", edit)))


EDITORS: dict[str, Editor] = {
    "openai.chat": _Chat(),
    "openai.responses": _Responses(),
    "anthropic.messages": _Messages(),
    "ollama.chat": _Ollama(),
    "google.generate": _Google(),
    "bedrock.converse": _Converse(),
}
