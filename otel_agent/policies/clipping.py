"""Shorten a tool's result, and say so where the model can see it."""

from otel_agent.diagnosis.results import CLIP_MARKER
from otel_agent.records.text import estimate_tokens, to_text


def clip(result: object, max_tokens: int) -> str:
    """`result` as text, cut to about `max_tokens` and a marker. What fits comes back whole."""
    if max_tokens < 1:
        raise ValueError(f"max_tokens = {max_tokens!r}: write a whole number above 0")
    text = to_text(result)
    if len(text) <= max_tokens or (tokens := estimate_tokens(text)) <= max_tokens:
        return text
    if CLIP_MARKER in text[-200:] and estimate_tokens(text[:-200]) <= max_tokens:
        return text  # clipped already; a second marker would misstate its size
    kept = text[: max_tokens * 4]
    while (size := estimate_tokens(kept)) > max_tokens:
        kept = kept[: len(kept) * max_tokens // size]
    return (
        f"{kept}\n{CLIP_MARKER} to about {max_tokens:,} of {tokens:,} tokens; "
        "ask for less at a time to see the rest]"
    )
