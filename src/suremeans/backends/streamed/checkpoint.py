"""A journal of a fit's costly answers, from which a killed fit is replayed.

The file is an SQLite database, so an entry is there whole or not at all. Since a seed fixes a fit,
a second run asks the same questions, and ends with the same bits as one that was never stopped.
"""

import contextlib
import io
import itertools
import json
import os
import sqlite3
import zipfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from suremeans.util.files import AnyPath

type Arrays = list[NDArray[Any]]

VERSION = 2  # in version 1, no answer was in pieces
_PIECE_BYTES = 1 << 20
_APPLICATION = int.from_bytes(b"sure")


class Checkpoint:
    """Opens or starts the file. `options` are whatever must be the same for it to be resumed."""

    def __init__(self, path: AnyPath, options: Mapping[str, Any]) -> None:
        self._path = path
        with self._transaction() as database:
            [(application, version)] = database.execute(
                "SELECT * FROM pragma_application_id, pragma_user_version"
            )
            if os.path.getsize(path) and application != _APPLICATION:
                raise sqlite3.DatabaseError("it holds something else")
            if version > VERSION:
                raise ValueError(f"{path} is from a newer release. Upgrade suremeans.")
            database.execute(f"PRAGMA application_id = {_APPLICATION}")
            database.execute(f"PRAGMA user_version = {VERSION}")
            database.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, value)")
        self.require_same(options)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with contextlib.closing(sqlite3.connect(self._path)) as database, database:
                database.execute("BEGIN")
                yield database
        except (sqlite3.Error, zipfile.BadZipFile) as error:
            raise ValueError(f"{self._path} cannot be used as a checkpoint: {error}.") from None

    def require_same(self, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            text = json.dumps(value)
            [stored] = self.recall(f"fact {name}", [np.array(text)].copy)
            if stored != text:
                raise ValueError(
                    f"The checkpoint {self._path} is from a fit that differs in its {name}. "
                    "Delete it, or name another file."
                )

    def recall(self, key: str, work: Callable[[], Arrays]) -> Arrays:
        """The stored answer, or else a new one, which is stored."""
        with self._transaction() as database:
            packed = _read(database, key)
            if packed.getbuffer().nbytes:
                return list(np.load(packed).values())
        arrays = work()
        np.savez(packed, *arrays)
        with self._transaction() as database:
            _write(database, key, packed.getbuffer())
        return arrays


def _piece_keys(key: str) -> Iterator[str]:
    """An answer is stored in pieces, since SQLite limits the length of a value."""
    yield key
    yield from (f"{key}, piece {number}" for number in itertools.count(2))


def _read(database: sqlite3.Connection, key: str) -> io.BytesIO:
    packed = io.BytesIO()
    for own in _piece_keys(key):
        found = database.execute("SELECT value FROM answers WHERE key = ?", [own]).fetchone()
        if not found:
            break
        packed.write(found[0])
    packed.seek(0)
    return packed


def _write(database: sqlite3.Connection, key: str, packed: memoryview) -> None:
    size = min(_PIECE_BYTES, database.getlimit(sqlite3.SQLITE_LIMIT_LENGTH) // 2)
    pieces = (packed[start : start + size] for start in range(0, len(packed), size))
    rows = zip(_piece_keys(key), pieces, strict=False)
    database.executemany("REPLACE INTO answers VALUES (?, ?)", rows)
