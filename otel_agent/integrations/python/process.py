"""Flush when the process ends without its exit handlers: on SIGTERM, and in a forked worker."""

import os
import signal
import threading
from typing import Any

from otel_agent.capture import state
from otel_agent.integrations.patching import Patches
from otel_agent.safety.locks import interrupted

RETRY_SECONDS = 0.002

_set_handler = signal.signal
_get_handler = signal.getsignal


def _last_flush(*, killed: bool) -> None:
    if (session := state.session) is not None:
        from otel_agent.capture import lifecycle

        lifecycle.last_flush(session, killed=killed)


def _on_sigterm(number: int, _: object) -> None:
    """Flush, and then let the default action end the process."""
    if interrupted():
        # The signal came in the middle of our bookkeeping, which must finish first.
        threading.Timer(RETRY_SECONDS, os.kill, (os.getpid(), number)).start()
        return
    _set_handler(number, signal.SIG_DFL)  # a second signal ends the process at once
    _last_flush(killed=True)
    os.kill(os.getpid(), number)


def _as_the_program_set_it(handler: Any) -> Any:
    return signal.SIG_DFL if handler is _on_sigterm else handler


def _signal(original: Any) -> Any:
    def set_handler(signalnum: Any, handler: Any) -> Any:
        # Servers restore the default when they have shut down, and then raise the signal again.
        if signalnum == signal.SIGTERM and handler is signal.SIG_DFL and state.setup is not None:
            handler = _on_sigterm
        return _as_the_program_set_it(original(signalnum, handler))

    return set_handler


def _getsignal(original: Any) -> Any:
    return lambda signalnum: _as_the_program_set_it(original(signalnum))


def _exit(original: Any) -> Any:
    def exit_now(status: int) -> Any:
        try:
            _last_flush(killed=False)
        finally:
            original(status)

    return exit_now


def install(patches: Patches) -> None:
    patches.wrap("os", "_exit", _exit)
    wanted = state.setup is not None and state.setup.settings.flush_on_sigterm
    if wanted and os.name == "posix" and threading.current_thread() is threading.main_thread():
        patches.wrap("signal", "signal", _signal)
        patches.wrap("signal", "getsignal", _getsignal)
        if _get_handler(signal.SIGTERM) is signal.SIG_DFL:
            _set_handler(signal.SIGTERM, _on_sigterm)


def remove_handler() -> None:
    on_main = threading.current_thread() is threading.main_thread()
    if on_main and _get_handler(signal.SIGTERM) is _on_sigterm:
        _set_handler(signal.SIGTERM, signal.SIG_DFL)


def _bootstrap(original: Any) -> Any:
    def bootstrap(self: Any, *args: Any, **kwargs: Any) -> Any:
        work = self.run

        def run() -> None:
            try:
                work()
            except BaseException as error:  # multiprocessing prints it, and tells no hook
                if (session := state.session) is not None:
                    from otel_agent.capture import lifecycle

                    lifecycle.crashed(session, error)
                raise

        self.run = run
        return original(self, *args, **kwargs)

    return bootstrap


def install_workers(patches: Patches) -> None:
    patches.wrap("multiprocessing.process", "BaseProcess._bootstrap", _bootstrap)
