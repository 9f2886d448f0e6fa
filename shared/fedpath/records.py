"""Frozen, validated records, and how they are kept in JSON and TOML files."""

import hashlib
import json
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic_core import ErrorDetails

from fedpath.errors import FedpathError, StateError
from fedpath.files import read_text, write_atomic

MAX_RECORD_MB = 256

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Record(BaseModel):
    """Immutable, and closed to unknown keys and to NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    def replace(self, **changes: object) -> Self:
        return self.model_validate({**dict(self), **changes})


class Stored(Record):
    """A record that outlives a release, so it states its format."""

    format: Literal[1] = 1

    @field_validator("format", mode="before")
    @classmethod
    def _known_format(cls, value: object) -> object:
        if isinstance(value, int) and value > 1:
            raise ValueError(f"this fedpath reads format 1, not {value!r}; upgrade fedpath")
        return value

    def save(self, path: Path, *, private: bool = False) -> None:
        write_atomic(path, self.model_dump_json(indent=1).encode() + b"\n", private=private)

    @classmethod
    def load(cls, path: Path, error: type[FedpathError] = StateError) -> Self:
        text = read_text(path, error, MAX_RECORD_MB)
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as cause:
            raise error(f"{path} is not valid JSON ({cause}). Use an intact copy.") from None
        return validated(cls, data, str(path), error)


R = TypeVar("R", bound=Record)


def read_toml(kind: type[R], path: Path, error: type[FedpathError]) -> R:
    try:
        data = tomllib.loads(read_text(path, error, limit_mb=1))
    except (tomllib.TOMLDecodeError, RecursionError) as cause:
        raise error(
            f"{path} is not valid TOML: {cause}. Text needs straight quotes, "
            "numbers a decimal point, and true and false lower case."
        ) from None
    return validated(kind, data, str(path), error)


def toml_string(text: str) -> str:
    """A TOML basic string, whose escapes are JSON's."""
    return json.dumps(text, ensure_ascii=False)


def toml_line(key: str, value: object, example: str) -> str:
    """Without a value, a comment that shows how to set one."""
    return f"{key} = {toml_string(str(value))}" if value else f'# {key} = "{example}"'


def validated(kind: type[R], data: Any, source: str, error: type[FedpathError]) -> R:
    try:
        return kind.model_validate(data)
    except ValidationError as cause:
        lines = "".join(f"\n  {_explain(problem)}" for problem in cause.errors()[:20])
        raise error(f"{source} cannot be used:{lines}") from None


def _explain(problem: ErrorDetails) -> str:
    key = ".".join(map(str, problem["loc"]))
    match problem["type"]:
        case "extra_forbidden":
            return f"{key}: unknown key; check its spelling and its section, or remove it"
        case "missing":
            return f"{key}: missing; add it"
        case "string_pattern_mismatch" if key == "model.architecture":
            return f"{key} = {problem['input']!r:.80}: use a timm name, or hf-hub:OWNER/NAME"
        case "string_pattern_mismatch" if not key.endswith("sha256"):
            return (
                f"{key} = {problem['input']!r:.80}: use a short name of A-Z, a-z, 0-9, ., _ and -"
            )
        case "value_error":
            reason = str(problem["ctx"]["error"])
            return f"{key}: {reason}" if key else reason
        case _:
            return f"{key} = {problem['input']!r:.80}: {problem['msg']}"
