"""The SQLite database of responses: its file, tables and queries. Every call here may block."""

import contextlib
import json
import os
import socket
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from thinkrelay.router.store.interface import (
    MEMORY,
    RECORD_BYTES,
    Missing,
    Owner,
    Part,
    Record,
    StoreConfig,
    StoredTurn,
    TooLarge,
)

VERSION = 1
LOCK_SECONDS = 2.0  # A write waits so long for another router's.
_PIECE_BYTES = 256 * 1024  # Python copies a value while it holds the interpreter, so each must be small.

_TABLES = (
    """CREATE TABLE records (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL, owner TEXT NOT NULL, previous TEXT NOT NULL,
        size INTEGER NOT NULL, expiry REAL NOT NULL, UNIQUE (id, owner))""",
    "CREATE INDEX records_by_expiry ON records (expiry)",
    "CREATE INDEX records_by_owner ON records (owner, expiry)",
    """CREATE TABLE pieces (
        record INTEGER NOT NULL REFERENCES records ON DELETE CASCADE, part TEXT NOT NULL,
        start INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (record, part, start))""",
    "CREATE TABLE held (owner TEXT PRIMARY KEY, bytes INTEGER NOT NULL) WITHOUT ROWID",
)
# Triggers keep `held` equal to the sum of each owner's sizes.
_ADD = """INSERT INTO held VALUES (new.owner, new.size)
    ON CONFLICT (owner) DO UPDATE SET bytes = bytes + new.size;"""
_SUBTRACT = """UPDATE held SET bytes = bytes - old.size WHERE owner = old.owner;
    DELETE FROM held WHERE owner = old.owner AND bytes = 0;"""
_TRIGGERS = (
    f"CREATE TRIGGER added AFTER INSERT ON records BEGIN {_ADD} END",
    f"CREATE TRIGGER dropped AFTER DELETE ON records BEGIN {_SUBTRACT} END",
    f"""CREATE TRIGGER moved AFTER UPDATE OF owner ON records WHEN old.owner != new.owner
        BEGIN {_SUBTRACT} {_ADD} END""",
)

# The plus signs make SQLite find a record by its id, and not among all of its owner's.
_VISIBLE = "+expiry > :now AND +owner IN (SELECT value FROM json_each(:owners))"
_NAMED = f"id IN (SELECT value FROM json_each(:ids)) AND {_VISIBLE}"
_CHAIN = f"""
    WITH RECURSIVE chain AS (
        SELECT number, id, previous FROM records WHERE id = :id AND {_VISIBLE}
        UNION ALL
        SELECT records.number, records.id, records.previous
        FROM chain JOIN records ON records.id = chain.previous WHERE {_VISIBLE}
        LIMIT :most)
    SELECT * FROM chain"""
_PIECES = """
    SELECT wanted.key, start, data FROM json_each(?) AS wanted CROSS JOIN pieces
    ON record = json_extract(wanted.value, '$[0]') AND part = json_extract(wanted.value, '$[1]')"""
_DROP_ONE = """
    DELETE FROM records WHERE number = (
        SELECT number FROM records WHERE owner = (SELECT owner FROM held ORDER BY bytes DESC LIMIT 1)
        ORDER BY expiry LIMIT 1)
    RETURNING number, size"""


def default_file() -> Path:
    """Returns the file's path. It is named for the host, since hosts may share a home but not the locks."""
    state = os.environ.get("XDG_STATE_HOME", "")
    folder = state if os.path.isabs(state) else os.path.expanduser("~/.local/state")
    return Path(folder, "thinkrelay", f"responses-{socket.gethostname()}.sqlite3")


class Database:
    """Does what `Backend` describes, except that a read does not renew. Only one thread may use it."""

    def __init__(self, config: StoreConfig) -> None:
        self._config, path = config, None if config.place == MEMORY else default_file()
        try:
            with contextlib.ExitStack() as on_failure:
                if path:
                    _make_private(path)
                self._sql = sqlite3.connect(path or ":memory:", LOCK_SECONDS, isolation_level=None)
                on_failure.callback(self._sql.close)
                self._set_up()
                on_failure.pop_all()
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", None) or error
            raise OSError(
                f"--response-store: cannot keep responses in {path}: {cause}. "
                "Set XDG_STATE_HOME to another folder, or give --response-store memory, off or a URL."
            ) from None

    def close(self) -> None:
        self._sql.close()

    def put(self, owner: Owner, id: str, record: Record) -> bool:
        """Adds a record and makes room. Returns False if the record itself had to go."""
        row = (id, owner.name, record.previous, record.size, time.time() + self._config.most_age)
        with self._transaction("IMMEDIATE"):
            self.sweep()
            number = self._sql.execute("INSERT INTO records VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
            pieces = (
                (number, part, start, memoryview(data)[start : start + _PIECE_BYTES])
                for part, data in zip(get_args(Part), record[1:], strict=True)
                for start in range(0, len(data), _PIECE_BYTES)
            )
            self._sql.executemany("INSERT INTO pieces VALUES (?, ?, ?, ?)", pieces)
            [(total,)], kept = self._sql.execute("SELECT sum(bytes) FROM held"), True
            while total > self._config.most_bytes:
                [(dropped, size)] = self._sql.execute(_DROP_ONE)
                total, kept = total - size, kept and dropped != number
        return kept

    def parts(self, owner: Owner, wanted: Sequence[tuple[str, Part]], most_bytes: int) -> list[bytes]:
        given = _visible_to(owner, ids=json.dumps([id for id, _ in wanted]))
        with self._transaction("DEFERRED"):
            numbers = dict(self._sql.execute(f"SELECT id, number FROM records WHERE {_NAMED}", given))
            for id, _ in wanted:
                if id not in numbers:
                    raise Missing(id)
            return self._read([(numbers[id], part) for id, part in wanted], most_bytes)

    def chain(self, owner: Owner, id: str, most_bytes: int) -> list[StoredTurn]:
        given = _visible_to(owner, id=id, most=max(most_bytes, 0) // RECORD_BYTES + 1)
        with self._transaction("DEFERRED"):
            rows = self._sql.execute(_CHAIN, given).fetchall()[::-1]
            if (spare := most_bytes - len(rows) * RECORD_BYTES) < 0:
                raise TooLarge
            if missing := rows[0][2] if rows else id:
                raise Missing(missing)
            found = self._read([(row[0], part) for row in rows for part in ("input", "output")], spare)
        return list(map(StoredTurn, (row[1] for row in rows), found[::2], found[1::2]))

    def renew(self, owner: Owner, ids: list[str]) -> None:
        """Notes a use of these records, and moves any that is under an alias to the owner's name."""
        expiry = time.time() + self._config.most_age
        given = _visible_to(owner, ids=json.dumps(ids), name=owner.name, expiry=expiry)
        self._sql.execute(f"UPDATE records SET owner = :name, expiry = :expiry WHERE {_NAMED}", given)

    def delete(self, owner: Owner, id: str) -> None:
        given = _visible_to(owner, id=id)
        if not self._sql.execute(f"DELETE FROM records WHERE id = :id AND {_VISIBLE}", given).rowcount:
            raise Missing(id)

    def sweep(self) -> None:
        """Drops the records that have expired."""
        self._sql.execute("DELETE FROM records WHERE expiry <= ?", (time.time(),))

    def _set_up(self) -> None:
        """Chooses SQLite's settings, makes the tables of a new database, and checks an old one's version."""
        # A commit is with the operating system when it returns, so only a loss of power can undo it.
        for setting in ("synchronous = NORMAL", "foreign_keys = ON", "temp_store = MEMORY"):
            self._sql.execute(f"PRAGMA {setting}")
        # These give back the room of what was dropped.
        for setting in ("auto_vacuum = FULL", f"journal_size_limit = {8 * 2**20}"):
            self._sql.execute(f"PRAGMA {setting}")
        self._use_write_ahead_log()
        with self._transaction("IMMEDIATE"):
            [(version,)] = self._sql.execute("PRAGMA user_version")
            if version > VERSION:
                raise sqlite3.DatabaseError("a newer router than this one wrote it")
            for statement in () if version else (*_TABLES, *_TRIGGERS):
                self._sql.execute(statement)
            self._sql.execute(f"PRAGMA user_version = {VERSION}")  # This also proves that we can write.

    def _use_write_ahead_log(self) -> None:
        """Sets the journal's mode. SQLite does not wait for this lock, and routers may start together."""
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                self._sql.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(0.01)

    @contextlib.contextmanager
    def _transaction(self, kind: str) -> Iterator[None]:
        with self._sql:
            self._sql.execute(f"BEGIN {kind}")
            yield

    def _read(self, wanted: Sequence[tuple[int, str]], most_bytes: int) -> list[bytes]:
        """Joins the pieces of each wanted part, which is named by its record's number."""
        pieces: defaultdict[int, list[tuple[int, bytes]]] = defaultdict(list)
        with contextlib.closing(self._sql.execute(_PIECES, (json.dumps(wanted),))) as rows:
            for index, start, data in rows:
                if (most_bytes := most_bytes - len(data)) < 0:
                    raise TooLarge
                pieces[index].append((start, data))
        return [b"".join(data for _, data in sorted(pieces[index])) for index in range(len(wanted))]


def _visible_to(owner: Owner, **more: object) -> dict[str, object]:
    """Returns the values for `_VISIBLE`, and the others that a query needs."""
    return {"now": time.time(), "owners": json.dumps([owner.name, *owner.aliases]), **more}


def _make_private(path: Path) -> None:
    """Makes the file and its folder, for this user alone. SQLite gives its journal the file's mode."""
    if not path.is_absolute():
        raise OSError("this user has no home folder")
    path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.mkdir(0o700, exist_ok=True)
    path.parent.chmod(path.parent.stat().st_mode & 0o700)
    path.touch(0o600)
    path.chmod(0o600)
