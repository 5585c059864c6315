"""Where the calls of `optimize` run. Each kind of executor is one `Calls`."""

import os
import signal
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

Call = Callable[[], Any]


class Calls:
    """Runs calls one at a time, in this thread. Subclasses use an executor."""

    #: Whether `start` returns only when the call has ended.
    blocks = True

    def size(self) -> int:
        """How many calls to keep under way."""
        return 1

    def start(self, call: Call) -> Future:
        """Start a call, and return its future."""
        future: Future = Future()
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        return future

    def withdraw(self, future: Future) -> bool:
        """Cancel a call unless it has begun."""
        return future.cancel()

    def is_lost(self, error: BaseException | None) -> bool:
        """Whether the call's worker died, which the call may not have caused."""
        return False

    def isolates(self) -> bool:
        """Whether a worker that dies from now on takes only one call with it."""
        return False

    def forget(self, future: Future) -> None:
        """Free what an ended call holds."""

    def close(self) -> None:
        """Free what was made here. The user's executor stays open."""


class Pool(Calls):
    """Any `concurrent.futures` executor."""

    blocks = False

    def __init__(self, executor: Any) -> None:
        self.executor = executor

    def size(self) -> int:
        return getattr(self.executor, "_max_workers", os.cpu_count() or 1)

    def start(self, call: Call) -> Future:
        return self.executor.submit(call)

    def is_lost(self, error: BaseException | None) -> bool:
        return isinstance(error, BrokenExecutor)


class ProcessPool(Pool):
    """A dead worker breaks the pool permanently. Single-process pools then replace it."""

    def __init__(self, executor: ProcessPoolExecutor) -> None:
        super().__init__(executor)
        self._pool_state = vars(executor)
        self._replacements: dict[ProcessPoolExecutor, Future] = {}  # each with its last call

    def start(self, call: Call) -> Future:
        call = partial(_ignoring_first_ctrl_c, call)
        # A fork server would hand the mask on to the processes of every later pool.
        with _sigint_masked(self._pool_state["_mp_context"].get_start_method() != "forkserver"):
            if not self._replacements:
                try:
                    return self.executor.submit(call)
                except BrokenExecutor:
                    message = "A worker died and broke the pool. New processes stand in for it."
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
            return self._start_in_replacement(call)

    def size(self) -> int:
        return self._pool_state["_max_workers"]

    def isolates(self) -> bool:
        return bool(self._pool_state["_broken"])

    def close(self) -> None:
        for pool, last in self._replacements.items():
            pool.shutdown(wait=last.done())

    def _start_in_replacement(self, call: Call) -> Future:
        for pool in [pool for pool, last in self._replacements.items() if last.done()]:
            try:
                self._replacements[pool] = future = pool.submit(call)
                return future
            except BrokenExecutor:
                del self._replacements[pool]
                pool.shutdown()
        state = self._pool_state
        pool = ProcessPoolExecutor(
            1,
            state["_mp_context"],
            state["_initializer"],
            state["_initargs"],
            max_tasks_per_child=state["_max_tasks_per_child"],
        )
        self._replacements[pool] = future = pool.submit(call)
        return future


class Cluster(Pool):
    """A Dask cluster.

    Dask silently reruns a dead worker's tasks. So each call has a permit, an event that it clears
    when it starts, and a rerun that finds the permit cleared raises.
    """

    def __init__(self, executor: Any) -> None:
        super().__init__(executor)
        self._client = executor._client  # noqa: SLF001
        self._permits: dict[Future, Any] = {}

    def size(self) -> int:
        """One more than the threads, since an adaptive cluster grows only while a task waits."""
        return sum(self._client.nthreads().values()) + 1

    def start(self, call: Call) -> Future:
        from distributed import Event

        name = f"torchkb-{uuid.uuid4().hex}"

        def trial() -> Any:  # A closure is pickled by value, so the workers need no torchkb.
            if not (permit := Event(name)).is_set():
                raise BrokenExecutor("The worker died during this call.")
            permit.clear()
            return call()

        (permit := Event(name, self._client)).set()
        # Dask takes functions to be pure, and would answer a repeated trial from its cache.
        future = self.executor.submit(trial, pure=False)
        self._permits[future] = permit
        return future

    def withdraw(self, future: Future) -> bool:
        """Cancel only if the permit is unused: Dask would also cancel a running call."""
        if not (permit := self._permits[future]).is_set():
            return False
        permit.clear()
        return future.cancel()

    def is_lost(self, error: BaseException | None) -> bool:
        from distributed import KilledWorker

        return isinstance(error, BrokenExecutor | KilledWorker)

    def isolates(self) -> bool:
        return {*self._client.nthreads().values()} == {1}

    def forget(self, future: Future) -> None:
        del self._permits[future]


def calls_on(executor: Any) -> Calls:
    """The `Calls` for an executor, a Dask client or None."""
    if executor is None:
        return Calls()
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor()
    if not isinstance(executor, Executor):
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
    if type(executor).__module__.startswith("distributed."):
        return Cluster(executor)
    return ProcessPool(executor) if type(executor) is ProcessPoolExecutor else Pool(executor)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold a first Ctrl-C back until the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []

    def hold(*arguments: Any) -> None:
        signal.signal(signal.SIGINT, handler)
        held.append(arguments)

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if held:
        handler(*held[0])


@contextmanager
def _sigint_masked(wanted: bool) -> Iterator[None]:
    """Block SIGINT. New workers inherit the mask, so Ctrl-C cannot kill one as it starts."""
    if not (wanted and hasattr(signal, "pthread_sigmask")):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _ignoring_first_ctrl_c(call: Call) -> Any:
    """Run a call in a worker, ignoring the first Ctrl-C that the terminal sends it.

    The handler stays after the call, since the death of an idle worker also breaks the pool.
    """
    signal.signal(
        signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    return call()
