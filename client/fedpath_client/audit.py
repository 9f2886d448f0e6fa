"""The site's log of every task and all that it sent. Each line has the hash of the one before."""

import json
import mmap
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import AwareDatetime, ValidationError

from fedpath.bundle import sha256
from fedpath.errors import StateError
from fedpath.files import exclusive, writing
from fedpath.records import Record, Sha256, Stored

AUDIT_FILE = "audit.jsonl"
_START = "0" * 64

Event = Literal["enrolment", "task", "progress", "reply", "approval", "pull", "withdrawal"]


class Entry(Stored):
    at: AwareDatetime
    event: Event
    fields: dict[str, Any]
    previous: Sha256

    def gist(self) -> str:
        match self.fields:
            case {"job": {"work": work, "plan": plan}, "plan_hash": plan_hash}:
                number = f" round {work['round']}" if "round" in work else ""
                return f"{work['kind']}{number}, for {plan['name']} (plan {plan_hash})"
            case {"result": {"kind": "update"} as sent}:
                return f"weights {sent['weights_sha256'][:12]}, trained on {sent['tiles']} tiles"
            case {"result": {"kind": "refusal", "reason": reason}}:
                return f"refused: {reason}"
            case {"result": {"kind": "assessment"} as sent}:
                cases = sent["comparison"]["figures"][0].get("cases")
                return f"figures on {cases} cases" if cases else "no figures: suppressed"
            case {"result": _}:
                return "counts and problem codes"
        hidden = ("job_sha256", "public_key", "token", "receipt")
        return ", ".join(
            f"{key} {value}" for key, value in self.fields.items() if key not in hidden
        )


class Audit:
    def __init__(self, folder: Path) -> None:
        self.path = folder / AUDIT_FILE

    def note(self, event: Event, record: Record | None = None, **more: object) -> None:
        """Comes before the sending, so that nothing leaves unrecorded."""
        fields = (record.model_dump(mode="json") if record else {}) | more
        with (
            writing(self.path),
            exclusive(self.path.with_suffix(".lock"), f"{self.path} is busy. Try again.", 60),
            open(self.path, "a+b", buffering=0, opener=_privately) as file,
        ):
            end, previous = _last_line(file.fileno())
            file.truncate(end)  # a line that a crash or a full disk cut short was never acted on
            entry = Entry(at=datetime.now(UTC), event=event, fields=fields, previous=previous)
            line = memoryview(json.dumps(entry.model_dump(mode="json")).encode() + b"\n")
            while line:
                line = line[file.write(line) :]
            os.fsync(file.fileno())

    def entries(self) -> Iterator[tuple[Entry, str]]:
        """Each with its own hash. Raises where the chain is broken."""
        if not self.path.exists():
            return
        previous = _START
        with self.path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                if not line.endswith(b"\n"):
                    return
                try:
                    entry = Entry.model_validate_json(line)
                except ValidationError:
                    entry = None
                if not entry or entry.previous != previous:
                    raise StateError(
                        f"{self.path} was altered: line {number} does not follow from the one "
                        "before. Compare it with a backup."
                    )
                previous = sha256(line)
                yield entry, previous


def _privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _last_line(descriptor: int) -> tuple[int, str]:
    """Where the last whole line ends, and its hash."""
    if not os.fstat(descriptor).st_size:
        return 0, _START
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as text:
        end = text.rfind(b"\n") + 1
        return end, sha256(text[text.rfind(b"\n", 0, end - 1) + 1 : end]) if end else _START
