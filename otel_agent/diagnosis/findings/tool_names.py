"""Guess from a tool's name whether it reads, writes or searches, unless the user has said."""

import re
from functools import lru_cache

from otel_agent.records.steps import ToolStep

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_SEARCHES = _set("search find lookup query retrieve recall grep memory memories knowledge rag")
_READS = _set(
    "get read list fetch search find lookup query retrieve recall grep view show describe check"
    " status info details history count preview validate estimate"
)
_WRITES = _set(
    "create send insert delete remove update write append submit publish pay save upload deploy"
    " cancel edit remember withdraw"
)
# These are nouns too, so they count only as a name's first word.
_WRITES_FIRST = _set(
    "add book charge post order place refund transfer purchase buy reserve schedule issue email"
    " notify store commit push deposit"
)


@lru_cache(maxsize=512)
def _words(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name)) or ("",)


def writes(tool: ToolStep) -> bool:
    if tool.writes is not None:
        return tool.writes
    words = _words(tool.name)
    if words[0] in _WRITES:
        return True
    return _READS.isdisjoint(words) and (words[0] in _WRITES_FIRST or not _WRITES.isdisjoint(words))


def only_reads(tool: ToolStep) -> bool:
    if tool.writes is not None:
        return not tool.writes
    words = _words(tool.name)
    return _WRITES.isdisjoint(words) and not _READS.isdisjoint(words)


def searches(tool: ToolStep) -> bool:
    return not _SEARCHES.isdisjoint(_words(tool.name)) and not writes(tool)
