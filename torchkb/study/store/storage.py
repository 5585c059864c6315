"""The study file: SQLite transactions that threads, forks and other processes can share."""

import os
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from torchkb.study.store import schema

_LOCK_TIMEOUT = 600  # seconds to wait for another process
_WAIT = 0.05  # seconds for each attempt, since Ctrl-C cannot interrupt SQLite's own wait

# A child that is forked during a transaction would inherit SQLite's record of its locks, and wait
# for them for ever. So a fork waits for the transaction, which is short: no fit runs in one.
_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


class StorageError(ValueError):
    """The study file cannot be used. It has not been changed."""


class Storage:
    """A database in a file or, for None or ":memory:", in memory."""

    def __init__(self, path: str | PathLike[str] | None) -> None:
        self.path = None if path in (None, ":memory:") else Path(path or "").expanduser().resolve()
        self._memory = None if self.path else _connect(":memory:")
        self._runners: set[str] = set()

    def __del__(self) -> None:
        if memory := getattr(self, "_memory", None):
            memory.close()

    def __getstate__(self) -> dict[str, Any]:
        with _LOCK:
            return {"path": self.path, "image": self._memory and self._memory.serialize()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Storage.__init__(self, state["path"])
        if self._memory:
            self._memory.deserialize(state["image"])

    def open(self, header: dict[str, str] | None) -> dict[str, str]:
        """Check the file and return its header. An absent or empty one gets `header`, if given."""
        if header is not None and self._is_empty():
            with self._raw_transaction(write=True, mode="rwc") as db:
                if self._is_empty():  # unless another process was quicker
                    schema.create(db, header)
        try:
            with self.transaction() as db:
                if (verdict := _pragma(db, "main.integrity_check")) != "ok":
                    raise self.damaged(verdict)
                return dict(db.execute("SELECT key, value FROM study").fetchall())
        except StorageError:
            if header is None or not (self.path and self.path.exists() and self._is_empty()):
                raise
        return self.open(header)  # SQLite has just rolled back a creation that was killed.

    def damaged(self, cause: object) -> StorageError:
        """The error for a file whose content makes no sense."""
        return StorageError(f"{self.path} is damaged, or is not a torchkb study: {cause}")

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        """An atomic transaction, synced on commit. An older file is shown in today's format."""
        with self._raw_transaction(write) as db:
            if self.path and (version := self._format(db, self.path)) < schema.FORMAT:
                (schema.migrate if write else schema.show_as_current)(db, version)
            yield db

    @contextmanager
    def runner(self) -> Iterator[str]:
        """A name that `is_running` in every process until the block ends or this one is killed.

        It holds a lock on a file beside the study's, which the system frees if the process dies.
        """
        name = uuid.uuid4().hex
        with ExitStack() as stack:
            self._runners.add(name)
            stack.callback(self._runners.discard, name)
            if self.path:
                with self._as_storage_errors():
                    db = _connect(self._lock_file(name).as_uri())
                    stack.callback(self._lock_file(name).unlink, missing_ok=True)
                    stack.callback(db.close)
                    db.execute("PRAGMA journal_mode = OFF")
                    db.execute("BEGIN EXCLUSIVE")
            yield name

    def is_running(self, name: str) -> bool:
        """Whether the runner of that name is still at work."""
        if name in self._runners or not self.path:
            return name in self._runners
        if not name.isalnum():
            raise self.damaged(f"a runner is named {name!r}.")
        try:
            with closing(_connect(f"{self._lock_file(name).as_uri()}?mode=ro", timeout=0)) as db:
                db.execute("PRAGMA user_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        self._lock_file(name).unlink(missing_ok=True)
        return False

    @contextmanager
    def _raw_transaction(self, write: bool, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        """A transaction with no format check. A file's connection lasts only as long as it."""
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while True:
            with _LOCK, self._as_storage_errors(), ExitStack() as stack:
                db = self._memory
                if self.path:
                    db = stack.enter_context(closing(_connect(f"{self.path.as_uri()}?mode={mode}")))
                assert db
                stack.callback(db.rollback)
                begin = "BEGIN IMMEDIATE" if write else "BEGIN"
                pragmas = "synchronous = EXTRA", "fullfsync = ON", "temp_store = MEMORY"
                setup = [f"PRAGMA {pragma}" for pragma in pragmas] if self.path else []
                # Reading the version takes the shared lock, so no later statement has to wait.
                if _try_execute(db, deadline, *setup, begin, "PRAGMA user_version"):
                    yield db
                    while not _try_execute(db, deadline, "COMMIT"):
                        continue
                    return
            time.sleep(_WAIT / 10)  # Other threads get the lock meanwhile.

    @contextmanager
    def _as_storage_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise StorageError(f"Cannot use the study file {self.path}: {error}.") from error
        except sqlite3.DatabaseError as error:
            raise self.damaged(error) from error

    def _format(self, db: sqlite3.Connection, path: Path) -> int:
        if _pragma(db, "application_id") != schema.APPLICATION_ID:
            raise StorageError(f"{path} is not a torchkb study.")
        if (version := _pragma(db, "user_version")) > schema.FORMAT:
            raise StorageError(
                f"{path} has format {version}, which is newer than this release's "
                f"{schema.FORMAT}. Upgrade torchkb to open it."
            )
        # SQLite reads the missing end of a last page as zeros, and its own check passes.
        if path.stat().st_size % _pragma(db, "page_size"):
            raise self.damaged("its end is cut off.")
        return version

    def _lock_file(self, name: str) -> Path:
        return Path(f"{self.path}-{name}")

    def _is_empty(self) -> bool:
        return not (self.path and self.path.exists() and self.path.stat().st_size)


def _connect(uri: str, timeout: float = _WAIT) -> sqlite3.Connection:
    return sqlite3.connect(
        uri, timeout=timeout, isolation_level=None, check_same_thread=False, uri=True
    )


def _pragma(db: sqlite3.Connection, name: str) -> Any:
    return db.execute(f"PRAGMA {name}").fetchone()[0]


def _try_execute(db: sqlite3.Connection, deadline: float, *statements: str) -> bool:
    """Run the statements. False if the file is locked and the deadline has not passed."""
    try:
        for statement in statements:
            db.execute(statement).fetchall()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
            raise
        return False
    return True
