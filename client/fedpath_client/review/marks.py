"""Pathologists' marks. None is ever deleted: undoing one notes who did so, and when."""

import sqlite3
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from pydantic import AwareDatetime, Field, StringConstraints

from fedpath.codes import Judgement
from fedpath.errors import StateError
from fedpath.records import Record

MARKS_FILE = "reviews.sqlite"
FORMAT = 1

Reviewer = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


class Mark(Record):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    content: str
    """Of the image, which finds it again if it moves."""
    path: str
    outline: str
    """Well-known text, in level-0 pixels."""
    judgement: Judgement
    model: str | None
    reviewer: Reviewer
    at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    undone_by: Reviewer | None = None
    undone_at: AwareDatetime | None = None


class Marks:
    def __init__(self, folder: Path) -> None:
        self.path = folder / MARKS_FILE

    def add(self, marks: Iterable[Mark]) -> None:
        """One that is here already stays as it is, unless the new copy is undone."""
        rows = [(m.id, m.content, bool(m.undone_at), m.model_dump_json()) for m in marks]
        with self._opened() as store:
            store.executemany(
                "INSERT INTO marks VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
                "SET undone = 1, record = excluded.record WHERE excluded.undone AND NOT undone",
                rows,
            )

    def undo(self, mark_id: str, reviewer: str) -> Mark:
        if not (found := self._select("WHERE id = ?", mark_id)):
            raise StateError(f"{self.path} has no such mark. Reload the page.")
        if found[0].undone_by:
            raise StateError(f"{found[0].undone_by} has already undone that mark. Reload the page.")
        self.add([found[0].replace(undone_by=reviewer, undone_at=datetime.now(UTC))])
        return found[0]

    def history(self) -> list[Mark]:
        return self._select("")

    def standing(self) -> dict[str, list[Mark]]:
        """By content: on each outline, the latest mark that is not undone."""
        marks = self._select("WHERE NOT undone")
        by_content: dict[str, list[Mark]] = {}
        for mark in {(mark.content, mark.outline): mark for mark in marks}.values():
            by_content.setdefault(mark.content, []).append(mark)
        return by_content

    def on(self, content: str) -> dict[str, Mark]:
        """One image's standing marks, by their outlines."""
        return {m.outline: m for m in self._select("WHERE NOT undone AND content = ?", content)}

    def _select(self, condition: str, *values: str) -> list[Mark]:
        if not self.path.exists():
            return []
        with self._opened() as store:
            rows = store.execute(f"SELECT record FROM marks {condition} ORDER BY rowid", values)
            return [Mark.model_validate_json(record) for (record,) in rows]

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as store, store:
                (version,) = store.execute("PRAGMA user_version").fetchone()
                if version > FORMAT:
                    raise StateError(f"{self.path} has format {version}. Upgrade fedpath.")
                if not version:
                    store.executescript(
                        "CREATE TABLE IF NOT EXISTS marks "
                        "(id TEXT PRIMARY KEY, content TEXT, undone INTEGER, record TEXT);"
                        "CREATE INDEX IF NOT EXISTS by_content ON marks (content);"
                        f"PRAGMA user_version = {FORMAT}"
                    )
                yield store
        except sqlite3.DatabaseError as cause:
            raise StateError(
                f"The marks in {self.path} cannot be read or saved: {cause}. Check that you may "
                "write there and that the disk has room, or restore the file."
            ) from None
