"""What `client start` is doing, kept in a file for `client status`."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from pydantic import AwareDatetime

from fedpath.errors import DiskFullError
from fedpath.files import write_atomic
from fedpath.records import Stored

_FILE = "activity.json"


class Activity(Stored):
    doing: str
    at: AwareDatetime

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        return cls.load(folder / _FILE) if (folder / _FILE).exists() else None


def note_activity(folder: Path, doing: str) -> None:
    activity = Activity(doing=doing, at=datetime.now(UTC))
    with suppress(DiskFullError):  # the site must still be able to tell the hub so
        write_atomic(folder / _FILE, activity.model_dump_json().encode(), durable=False)
