"""Sizes and digests of text, which let us compare content without keeping it."""

import json
from zlib import crc32

_MASK = (1 << 64) - 1
_PIECE = 1 << 16
_ODD = 0x9E3779B97F4A7C15


def mix(digest: int, value: int) -> int:
    """Fold `value` into a 64-bit digest. Unlike `hash`, it is the same in every process."""
    digest = ((digest ^ value) * _ODD + 1) & _MASK
    return digest ^ (digest >> 29)


def measure(text: str) -> tuple[int, int]:
    """The digest of `text` and its estimated tokens."""
    if (size := len(text)) <= _PIECE:
        if text.isascii():
            return size << 32 | crc32(text.encode()), (size + 3) >> 2
        data = text.encode("utf-8", "surrogatepass")
        size, crc = len(data), crc32(data)
    else:  # in pieces, so that a huge text is not held twice
        size = crc = 0
        for start in range(0, len(text), _PIECE):
            data = text[start : start + _PIECE].encode("utf-8", "surrogatepass")
            size, crc = size + len(data), crc32(data, crc)
    # A CJK character is three bytes and about 0.7 tokens; other text is four characters a token.
    wide = (size - len(text)) // 2
    return size << 32 | crc, (len(text) - wide + 3) // 4 + (wide * 7 + 9) // 10


def digest_of(text: str) -> int:
    return measure(text)[0]


def estimate_tokens(text: str) -> int:
    return measure(text)[1]


def as_hex(digest: int) -> str:
    return f"{mix(0, digest):016x}"


def short_name(value: object, limit: int = 200) -> str:
    """A name or id from outside, made safe to export: bounded, and free of lone surrogates."""
    text = str(value)[:limit]
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def _plain(value: object) -> object:
    # The repr of an arbitrary object may be slow or have side effects, so it is never called.
    if hasattr(type(value), "model_dump"):
        return value.model_dump(exclude_unset=True, warnings=False)  # type: ignore[attr-defined]
    if hasattr(type(value), "__dataclass_fields__"):
        return {name: getattr(value, name, None) for name in value.__dataclass_fields__}  # type: ignore[attr-defined]
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, bytes | bytearray):
        return f"<{len(value)} bytes {crc32(value):08x}>"
    if type(value).__module__ in ("datetime", "decimal", "uuid", "pathlib", "pathlib._local"):
        return str(value)
    return f"<{type(value).__name__}>"


_ENCODERS = {
    sort: json.JSONEncoder(
        ensure_ascii=False, separators=(",", ":"), sort_keys=sort, default=_plain
    )
    for sort in (False, True)
}


def to_json(value: object, *, sort_keys: bool = False) -> str:
    """JSON for any value. What JSON cannot hold becomes its type's name."""
    try:
        return _ENCODERS[sort_keys].encode(value)
    except (TypeError, ValueError, RecursionError):
        return f'"<{type(value).__name__}>"'


def to_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value)


class _NotJson:
    """What `from_json` returns for text that does not parse; `None` is valid JSON."""


NOT_JSON = _NotJson()


def from_json(text: str | bytes) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return NOT_JSON
