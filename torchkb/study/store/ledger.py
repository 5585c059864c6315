"""A study's records, read and written within one transaction."""

import json
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from torchkb.domains import Inputs, Setting
from torchkb.engine import Result
from torchkb.study.records import Record, Status, Suggestion, fields_of
from torchkb.study.store.storage import Storage

_WHAT = "id, setting, against, context, measured"
_FATE = "trials, status, successes, error, attempts, asked_at, told_at"
_IDENTIFYING = "params", "context", "against"


class NewResult(NamedTuple):
    """What was run, and its counts. A result from another study brings its record's `key`."""

    run: Suggestion | Setting
    successes: float
    trials: int
    key: str | None = None
    values: tuple[float, ...] = ()


class Ledger:
    """Ids count up in the order asked. `told` numbers the calls of `tell`.

    Records that were asked with no tell between them are one batch. A record's key
    identifies it in exported frames, and in any other study that it is told to.
    """

    def __init__(self, db: sqlite3.Connection, storage: Storage, inputs: Inputs) -> None:
        self._db, self._storage, self.inputs = db, storage, inputs

    def epoch(self) -> tuple[int, int]:
        """The numbers of revisions and of retractions. A change in either invalidates the model."""
        retracted = "SELECT count(*) FROM records WHERE status = 'retracted'"
        return self._one("SELECT count(*) FROM revisions"), self._one(retracted)

    def revisions(self) -> list[tuple[int, str]]:
        """For each in order, the id of the first record after it, and its definition as JSON."""
        query = "SELECT first_record, definition FROM revisions ORDER BY rowid"
        return self._db.execute(query).fetchall()

    def revise(self, definition: str, moved: Callable[[Setting], Setting]) -> None:
        """Store a revision, and each record's setting as the new domain has it."""
        settings = {record.id: record.setting for record in self.records()}
        self._db.executemany(
            "UPDATE records SET setting = ?, against = ? WHERE id = ?",
            [
                (_text(moved(setting)), _text(setting.against and moved(setting.against)), number)
                for number, setting in settings.items()
            ],
        )
        self._db.execute("INSERT INTO revisions VALUES (?, ?)", (self.next_id(), definition))
        self._db.execute("DELETE FROM snapshot")

    def retract(self, number: int) -> None:
        """Withdraw a result. For an error, stop counting it against its setting."""
        if not (found := self._select("WHERE id = ?", number)):
            raise ValueError(f"There is no record {number}: the ids are those of `history`.")
        if (status := found[0].status) == "error":
            self.excuse([number])
            return
        if status != "done":
            advice = " Use cancel for that." if status == "pending" else ""
            raise ValueError(f"Record {number} has no result to retract: it is {status!r}.{advice}")
        self._db.execute("UPDATE records SET status = 'retracted' WHERE id = ?", (number,))
        self._db.execute("DELETE FROM snapshot")

    def excuse(self, numbers: Iterable[int]) -> None:
        """Mark errors as unrelated to their settings, so the search does not avoid those."""
        self.set_header("excused", sorted({*(self.header("excused") or ()), *numbers}))

    def errors(self) -> tuple[int, ...]:
        """The ids of the errors that are not excused, in the order asked."""
        rows = self._db.execute("SELECT id FROM records WHERE status = 'error' ORDER BY id")
        numbers = [number for (number,) in rows]
        excused = set(numbers and (self.header("excused") or ()))
        return tuple(number for number in numbers if number not in excused)

    def is_pending(self, number: int) -> bool:
        """Whether a suggestion is still open."""
        return self._one("SELECT status FROM records WHERE id = ?", number) == "pending"

    def next_id(self) -> int:
        """The number of records."""
        return self._one("SELECT coalesce(max(id) + 1, 0) FROM records")

    def records(self, status: Status | None = None) -> list[Record]:
        """All records, or those of one status, in the order asked."""
        if status:
            return self._select("WHERE status = ? ORDER BY id", status)
        return self._select("ORDER BY id")

    def keys(self) -> list[str]:
        """Each record's key, in the order asked."""
        return [key for (key,) in self._db.execute("SELECT key FROM records ORDER BY id")]

    def record_of(self, key: str) -> Record | None:
        """The record with this key, if there is one."""
        return next(iter(self._select("WHERE key = ?", key)), None)

    def check(self) -> None:
        """Refuse a file that has lost records."""
        if self._one("SELECT count(*) FROM records") != self.next_id():
            raise self._storage.damaged("records are missing.")

    def results(self, after: int) -> list[Result]:
        """The results of the tells numbered above `after`, in the order told."""
        rows = self._db.execute(
            f"SELECT {_WHAT}, successes, trials, told, batch, attempts IS NOT 0 FROM records "
            "WHERE status = 'done' AND told > ? ORDER BY told, id",
            (after,),
        )
        return [
            Result(self._setting(i, *texts), won, n, told, batch, self._values(i, values), asked)
            for i, *texts, values, won, n, told, batch, asked in rows
        ]

    def told_order(self) -> list[int]:
        """For each result in the order asked, its place in the order told."""
        place = "row_number() OVER (ORDER BY told, id) - 1"
        rows = self._db.execute(f"SELECT {place} FROM records WHERE status = 'done' ORDER BY id")
        return [place for (place,) in rows]

    def total_trials(self) -> int:
        """The trials that have been told."""
        return int(self._one("SELECT total(trials) FROM records WHERE status = 'done'"))

    def mark(self, told: int) -> tuple[Any, ...] | None:
        """A fingerprint of the tell with this number, to detect that the file was replaced."""
        query = "SELECT id, setting, successes, trials, told_at FROM records WHERE told = ?"
        return self._db.execute(f"{query} ORDER BY id LIMIT 1", (told,)).fetchone()

    def header(self, key: str) -> Any:
        """A value of the header, or None."""
        query = "SELECT coalesce(max(value), 'null') FROM study WHERE key = ?"
        return json.loads(self._one(query, key))

    def set_header(self, key: str, value: Any) -> None:
        """Store a JSON value in the header."""
        if self.header(key) != value:
            self._db.execute("REPLACE INTO study VALUES (?, ?)", (key, json.dumps(value)))

    def add(
        self,
        setting: Setting,
        trials: int,
        runner: str | None = None,
        key: str | None = None,
        attempts: int = 1,
    ) -> Suggestion:
        """Open a suggestion. A result from elsewhere has had no `attempts` of the study's."""
        number = self.next_id()
        observed = json.dumps(dict(setting.context)) if setting.context else None
        what = number, _text(setting), _text(setting.against), observed
        key = key or secrets.token_hex(8)
        self._db.execute(
            "INSERT INTO records (id, setting, against, context, trials, status, runner, batch, "
            "attempts, asked_at, key) VALUES (?, ?, ?, ?, ?, 'pending', ?, ?, ?, ?, ?)",
            (*what, trials, runner, self._tells(), attempts, time.time(), key),
        )
        return Suggestion(id=number, trials=trials, **fields_of(setting))

    def finish(self, outcomes: Iterable[NewResult]) -> None:
        """Store them as one tell."""
        # Add every record before marking any as told, so that they share one batch number.
        opened = [
            (
                self.add(o.run, o.trials, key=o.key, attempts=0)
                if isinstance(o.run, Setting)
                else o.run,
                o,
            )
            for o in outcomes
        ]
        told, now = self._tells() + 1, time.time()
        for suggestion, outcome in opened:
            measured = json.dumps(outcome.values) if outcome.values else None
            self._db.execute(
                "UPDATE records SET status = 'done', successes = ?, trials = ?, measured = ?, "
                "told = ?, told_at = ?, runner = NULL WHERE id = ?",
                (outcome.successes, outcome.trials, measured, told, now, self._open(suggestion).id),
            )

    def close(self, suggestion: Suggestion, error: str | None) -> None:
        """End a suggestion without a result."""
        status, text = ("cancelled", None) if error is None else ("error", json.dumps(error))
        self._db.execute(
            "UPDATE records SET status = ?, error = ?, told_at = ?, runner = NULL WHERE id = ?",
            (status, text, time.time(), self._open(suggestion).id),
        )

    def claimed(self) -> dict[int, str]:
        """The runner of each open suggestion that `optimize` asked for, by id."""
        query = "SELECT id, runner FROM records WHERE status = 'pending' AND runner IS NOT NULL"
        return dict(self._db.execute(query).fetchall())

    def claim(self, number: int, runner: str) -> None:
        """Hand an open suggestion to another runner, which starts it again."""
        self._db.execute(
            "UPDATE records SET runner = ?, attempts = coalesce(attempts, 1) + 1 WHERE id = ?",
            (runner, number),
        )

    def snapshot_results(self, version: str) -> int:
        """How many results the snapshot holds; 0 if there is none of this version."""
        query = "SELECT coalesce(max(results), 0) FROM snapshot WHERE version = ?"
        return self._one(query, version)

    def snapshot(self) -> bytes:
        """The snapshot's arrays."""
        return self._one("SELECT arrays FROM snapshot")

    def replace_snapshot(self, version: str, results: int, arrays: bytes) -> None:
        """Store a snapshot in place of the last."""
        self._db.execute("DELETE FROM snapshot")
        self._db.execute("INSERT INTO snapshot VALUES (?, ?, ?)", (version, results, arrays))

    def _open(self, suggestion: Suggestion) -> Record:
        """The suggestion's record, which must be pending."""
        found = self._select("WHERE id = ?", suggestion.id)
        if not (found and self._is_same(found[0], suggestion)):
            raise ValueError(
                f"Suggestion {suggestion.id} comes from another study, or its params were changed. "
                "Tell the params that were run, and cancel the entry in `pending`."
            )
        if found[0].status != "pending":
            fate = {"done": "told", "cancelled": "cancelled", "error": "recorded as an error"}
            fate["retracted"] = "told, and then retracted"
            raise ValueError(
                f"Suggestion {suggestion.id} was already {fate[found[0].status]}. "
                "To add more trials there, tell its params."
            )
        return found[0]

    def _is_same(self, record: Record, suggestion: Suggestion) -> bool:
        if any(getattr(record, name) != getattr(suggestion, name) for name in _IDENTIFYING):
            return False
        return record.index == suggestion.index or self.epoch()[0] > 0  # A revision moves rows.

    def _tells(self) -> int:
        return self._one("SELECT coalesce(max(told), 0) FROM records")

    def _one(self, query: str, *values: Any) -> Any:
        return self._db.execute(query, values).fetchone()[0]

    def _select(self, clause: str, *values: Any) -> list[Record]:
        rows = self._db.execute(f"SELECT {_WHAT}, {_FATE} FROM records {clause}", values)
        return [self._record(*row) for row in rows]

    def _record(self, number: int, *columns: Any) -> Record:
        *texts, measured, trials, status, successes, error, attempts, asked, told = columns
        try:
            error = error and json.loads(error)
            asked_at, told_at = (t and datetime.fromtimestamp(t, UTC) for t in (asked, told))
        except (TypeError, ValueError) as cause:
            raise self._storage.damaged(f"record {number}: {cause}") from None
        return Record(
            id=number,
            trials=trials,
            status=status,
            successes=successes,
            error=error,
            attempts=1 if attempts == 0 else attempts,
            asked_at=asked_at,
            told_at=told_at,
            values=self._values(number, measured) or None,
            **fields_of(self._setting(number, *texts)),
        )

    def _values(self, number: int, text: str | None) -> tuple[float, ...]:
        try:
            return () if text is None else tuple(map(float, json.loads(text)))
        except (TypeError, ValueError) as cause:
            raise self._storage.damaged(f"record {number}: {cause}") from None

    def _setting(self, number: int, text: str, rival: str | None, observed: str | None) -> Setting:
        domain = self.inputs.domain
        try:
            return domain.check(json.loads(text))._replace(
                context=self.inputs.check_context(observed and json.loads(observed)),
                against=None if rival is None else domain.check(json.loads(rival)),
            )
        except (TypeError, ValueError) as cause:
            raise self._storage.damaged(f"record {number}: {cause}") from None


def _text(setting: Setting | None) -> str | None:
    return None if setting is None else json.dumps(setting.stored)
