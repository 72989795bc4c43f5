"""One line of what `doctor` found."""

from typing import Literal, NamedTuple

# `fail` makes the command exit non-zero: something that was asked for does not work.
Status = Literal["ok", "note", "warn", "fail"]


class Check(NamedTuple):
    status: Status
    subject: str
    found: str
    fix: str | None = None
