"""Prepare text for storage or export: cut it to a size, and remove secrets and media."""

import re
import string
from collections.abc import Mapping

from otel_agent.records.secret_labels import labelled_secrets

SCRUBBED = "[scrubbed]"
MEDIA = "[base64 dropped]"
MAX_KNOWN_SECRETS = 64

_KEY_CHARS = string.ascii_letters + string.digits + "_-+/=."
# Turns each key character into "x", so that one search tells whether a key or media could be there.
_RUNS = bytes(120 if chr(byte) in _KEY_CHARS else 32 for byte in range(256))
_KEY_RUN, _MEDIA_RUN = b"x" * 20, b"x" * 1_000

# Each pattern opens with fixed text, which `re` finds many times faster than a class or a choice.
# So the start of a word is checked by looking back. In JSON it may follow an escape such as \n.
_SHAPES = tuple(
    re.compile(rf"{start}(?:(?<![A-Za-z0-9]{start})|(?<=\\[nrt]{start})){rest}", re.ASCII)
    for start, rest in (
        ("sk-", r"(?=[\w-]{0,200}[0-9A-Z])[\w-]{17,}"),  # OpenAI, Anthropic and most others
        ("[sr]k_", r"(?:live|test)_\w{16,}"),
        ("gsk_", r"\w{20,}"),
        ("xai-", r"\w{30,}"),
        ("hf_", r"[A-Za-z0-9]{30,}"),
        ("AIza", r"[\w-]{30,}"),
        (r"ya29\.", r"[\w.-]{20,}"),
        ("A[KS]IA", r"[A-Z0-9]{16}\b"),
        ("gh[pousr]_", r"[A-Za-z0-9]{30,}"),
        ("github_pat_", r"\w{30,}"),
        ("glpat-", r"[\w-]{20,}"),
        ("xox[abeprs]-", r"[\w-]{15,}"),
        ("eyJ", r"[\w-]{8,2000}+\.eyJ[\w-]{8,}+\.[\w-]*"),  # a JSON web token
        ("-----BEGIN ", r"[A-Z ]{0,20}PRIVATE KEY-----(?:[\w+/=\s]|\\+[nr])*+"),
    )
)
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{1000,}+={0,2}")
_DATA_URL = re.compile(r";base64,[A-Za-z0-9+/]{16,}={0,2}")
# These are base64 too, but a program needs them to go on.
_NOT_MEDIA = re.compile(r"signature|encrypted|embedding|redacted_thinking", re.IGNORECASE)
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:API_?KEY|KEY|KEY_BASE|TOKEN|SECRET|PASS(?:WORD|WD|PHRASE)?)$", re.IGNORECASE
)


def known_secrets(environ: Mapping[str, str]) -> tuple[str, ...]:
    """Many keys have no shape of their own, but the variable that holds one has a telling name."""
    found = {
        secret
        for name, value in environ.items()
        if _SECRET_NAME.search(name)
        and len(secret := value.strip()) >= 12
        and any(map(str.isdigit, secret))
        and not secret.startswith(("/", "~"))
    }
    return tuple(sorted(found, key=len, reverse=True)[:MAX_KNOWN_SECRETS])


def cut(text: str, limit: int) -> tuple[str, bool]:
    """At most `limit` bytes of valid UTF-8, and whether that is less than the whole."""
    head = text[:limit]
    was_cut = len(text) > limit
    if not head.isascii():
        data = head.encode("utf-8", "replace")
        was_cut = was_cut or len(data) > limit
        head = data[:limit].decode("utf-8", "ignore")
    if was_cut:
        # Half a key would no longer be recognised as one.
        word = len(head[-200:]) - len(head[-200:].rstrip(_KEY_CHARS))
        head = head[: len(head) - word] if word < 200 else head
    return head, was_cut


def _without_media(match: re.Match[str]) -> str:
    sample, before = match[0][:1_000], match.string[max(match.start() - 40, 0) : match.start()]
    mixed = sample.lower() != sample != sample.upper()
    return MEDIA if mixed and not _NOT_MEDIA.search(before) else match[0]


def scrub(text: str, secrets: tuple[str, ...] = ()) -> str:
    """Replace media, and what is shaped or labelled as a secret. Valid JSON stays valid."""
    for secret in secrets:
        text = text.replace(secret, SCRUBBED)
    runs = _one_byte_each(text).translate(_RUNS)
    if _KEY_RUN in runs:
        text = _DATA_URL.sub(f";base64,{MEDIA}", text)
        if _MEDIA_RUN in runs:
            text = _BASE64.sub(_without_media, text)
        for shape in _SHAPES:
            text = shape.sub(SCRUBBED, text)
    pieces: list[str] = []
    done = 0
    for start, end in sorted(labelled_secrets(_one_byte_each(text))):
        if start >= done:
            pieces += (text[done:start], SCRUBBED)
        done = max(done, end)
    return "".join((*pieces, text[done:])) if pieces else text


def _one_byte_each(text: str) -> bytes:
    """Bytes are faster to search, and these have the same offsets as the text."""
    return text.encode("ascii", "replace")
