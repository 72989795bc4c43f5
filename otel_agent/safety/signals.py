"""Recognise an exception that the program's own signal handler raised.

Python runs a handler inside whatever code is running, ours included. A timeout built on
`signal.alarm` therefore looks like an error of ours, unless we look at its traceback.
"""

import signal
from itertools import pairwise
from traceback import walk_tb
from types import FrameType


def raised_by_signal_handler(error: BaseException) -> bool:
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    return any(
        frame.f_code in handlers or _was_given(frame, caller) for caller, frame in pairwise(frames)
    )


def _code_of(handler: object) -> object:
    return getattr(getattr(handler, "func", handler), "__code__", None)  # `func`: of a partial


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """Any handler gets a signal's number and then the frame that it interrupted.

    This finds one that is an object, or that has put the earlier handler back.
    """
    values = frame.f_locals.values()
    flat = [item for each in values for item in (each if type(each) is tuple else (each,))]
    return any(given is caller and isinstance(number, int) for number, given in pairwise(flat))
