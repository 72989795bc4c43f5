"""Make a program's or a model's text safe to print."""

import re

# Control codes, and the marks that reorder a line.
_UNPRINTABLE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """Spell out control codes, so that a terminal does not act on them. Newlines and tabs stay."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: object) -> str:
    return re.sub(r"\s*[\n\t]\s*", " ", printable(str(text)))
