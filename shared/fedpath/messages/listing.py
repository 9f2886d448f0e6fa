"""Every field that a site can send, read from the message types, as the manual's table."""

from collections.abc import Iterator
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

from fedpath.messages.calls import Call, Progress, PullRequest
from fedpath.messages.enrolment import Enrolment
from fedpath.messages.replies import Reply
from fedpath.records import Record

SENT = (Enrolment, Call, Progress, PullRequest, Reply)
_PLAIN = {bool: "yes or no", int: "count", float: "number", str: "text"}


def field_table() -> str:
    rows, seen = ["| Message or part | Fields |", "|---|---|"], list[type[Record]](SENT)
    for record in seen:  # which grows as parts are met
        by_kind: dict[str, list[str]] = {}
        for name, field in record.model_fields.items():
            kind = "hash" if name.endswith("sha256") else _kind(field.annotation, seen)
            by_kind.setdefault(kind, []).append(f"`{name}`")
        fields = "; ".join(f"{', '.join(names)}: {kind}" for kind, names in by_kind.items())
        rows.append(f"| {record.__name__} | {fields} |")
    return "\n".join(rows)


def _kind(hint: object, seen: list[type[Record]]) -> str:
    origin, inner = get_origin(hint), get_args(hint)

    def kinds() -> Iterator[str]:
        return (_kind(each, seen) for each in inner if each not in (NoneType, ...))

    if origin is Annotated:
        return _kind(inner[0], seen)
    if origin in (Union, UnionType):
        return " or ".join(kinds())
    if origin is tuple:
        return f"list of {next(kinds())}"
    if origin is dict:
        key, value = kinds()
        return f"{value} by {key}"
    if origin is Literal or (isinstance(hint, type) and issubclass(hint, Enum)):
        return "code"
    assert isinstance(hint, type)
    if issubclass(hint, Record):
        seen += [hint] * (hint not in seen)
        return hint.__name__
    return _PLAIN[hint]


if __name__ == "__main__":
    print(field_table())
