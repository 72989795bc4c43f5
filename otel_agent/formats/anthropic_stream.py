"""Add up the events of an Anthropic stream into one message."""

from typing import Any

from otel_agent.formats.fields import count, table, text
from otel_agent.records.text import NOT_JSON, from_json
from otel_agent.records.wire import Json

# For each kind of block, the field that its deltas add to.
_GROWING = {"text": "text", "thinking": "thinking", "compaction": "content"}
_DELTA_KEYS = ("text", "thinking", "partial_json", "content")


def _known(fields: Any) -> dict[str, Any]:
    return {key: value for key, value in table(fields).items() if value is not None}


def _whole(block: Json, pieces: list[str]) -> Json:
    added = "".join(pieces)
    if key := _GROWING.get(text(block.get("type"))):
        return {**block, key: text(block.get(key)) + added}
    if not added:
        return block
    arguments = from_json(added)
    return {**block, "input": added if arguments is NOT_JSON else arguments}


class MessagesAccumulator:
    def __init__(self) -> None:
        self.finished = False
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[int | None, tuple[Json, list[str]]] = {}

    def add(self, event: Json) -> None:
        try:
            # Nearly every event is a piece of text.
            piece = event["delta"]["text"]
            if type(piece) is str:
                self._blocks[event["index"]][1].append(piece)
                return
        except (LookupError, TypeError):
            pass
        self._add_any(event)

    def _add_any(self, event: Json) -> None:
        kind = event.get("type")
        if kind == "content_block_delta":
            delta, index = table(event.get("delta")), count(event.get("index"))
            if index not in self._blocks:
                self._blocks[index] = {"type": "text" if "text" in delta else "unknown"}, []
            for key in _DELTA_KEYS:
                if key in delta:
                    self._blocks[index][1].append(text(delta[key]))
                    break
        elif kind == "content_block_start":
            self._blocks[count(event.get("index"))] = table(event.get("content_block")), []
        elif kind == "message_start":
            self._message.update(_known(event.get("message")))
            self._usage = _known(self._message.get("usage"))
            self._usage.pop("output_tokens", None)  # it is a placeholder until message_delta
        elif kind == "message_delta":
            self._message.update(_known(event.get("delta")))
            self._message["context_management"] = event.get("context_management")
            self._usage.update(_known(event.get("usage")))  # running totals, not increments
            self.finished = self.finished or "stop_reason" in self._message
        elif kind == "message_stop":
            self.finished = True
        elif kind == "error":
            self._message["error"] = event.get("error") or event

    def body(self) -> Json:
        content = [_whole(*block) for block in self._blocks.values()]
        body = {**self._message, "content": content or self._message.get("content", [])}
        body["usage"] = self._usage
        # After a fallback inside the stream, the model that began it is not the one that answered.
        for block in content:
            if block.get("type") == "fallback":
                body["model"] = table(block.get("to")).get("model") or body.get("model")
        return body
