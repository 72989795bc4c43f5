"""Which task, greenlet, thread or job of a thread pool is running.

Thread pools use this before the first model call, so it imports none of the rest.
"""

import sys
import threading
from typing import Any
from weakref import WeakKeyDictionary, ref

from opentelemetry import trace


class _Stint:
    """Stands for a thread until its work ends. Each job of a pool's thread is a new one."""


_thread = threading.local()
_latest_job: WeakKeyDictionary[Any, ref[Any]] = WeakKeyDictionary()  # its future, by submitter


def current_worker() -> Any:
    """An object that is the same for as long as one line of work goes on."""
    modules = sys.modules
    asyncio = modules.get("asyncio")
    if asyncio and asyncio._get_running_loop() and (task := asyncio.current_task()):
        return task
    # Another thread may be in the middle of importing these, so they may still lack a name.
    if in_trio := getattr(modules.get("trio.lowlevel"), "current_task", None):
        try:
            return in_trio()
        except RuntimeError:  # trio is not running here
            pass
    if in_greenlet := getattr(modules.get("greenlet"), "getcurrent", None):
        greenlet = in_greenlet()
        if greenlet.parent is not None:  # the one without a parent is the thread itself
            return greenlet
    if (worker := getattr(_thread, "worker", None)) is None:
        worker = _thread.worker = _Stint()
    return worker


def worker_of_job(future: Any, *, in_a_run: bool) -> Any:
    """The current worker, if the job that it submits is its own next step, as with `to_thread`.

    Jobs that run side by side are not. Nor are those of a plain thread outside any run or span,
    which may be a server that hands out its users' requests.
    """
    worker = current_worker()
    in_a_span = trace.get_current_span().get_span_context().is_valid
    if type(worker) is _Stint and not (in_a_run or in_a_span):
        return None
    latest = _latest_job.get(worker)
    if latest is not None and (earlier := latest()) is not None and not earlier.done():
        return None
    _latest_job[worker] = ref(future)
    return worker


def work_as(worker: Any) -> None:
    """From now on this thread is `worker`, or a new one if that is None."""
    _thread.worker = worker
