"""Naming subgroups. The asker supplies the words, so no cell of a manifest need leave its site."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated

from pydantic import BeforeValidator

from fedpath.errors import PlanError
from fedpath.plan.training import Word

MAX_SUBGROUPS = 32


def _tidied(value: object) -> dict[str, tuple[str, ...]]:
    advice = 'give each column its quoted words, as { subtype = ["lobular", "ductal"] }'
    if not isinstance(value, dict):
        raise ValueError(advice)
    columns: dict[str, dict[str, str]] = {}
    for column, given in value.items():
        words = given if isinstance(given, list | tuple) else [given]
        if not words or not all(
            isinstance(text, str) and text.strip() for text in (column, *words)
        ):
            raise ValueError(advice)
        for word in words:
            known = columns.setdefault(column.strip().lower(), {})
            known.setdefault(word.strip().casefold(), word.strip())
    if sum(map(len, columns.values())) > MAX_SUBGROUPS:
        raise ValueError(f"name at most {MAX_SUBGROUPS} subgroups")
    return {column: tuple(words.values()) for column, words in columns.items()}


Subgroups = Annotated[dict[Word, tuple[Word, ...]], BeforeValidator(_tidied)]
"""For each column of the manifest, the words that each make a subgroup."""


def title_of(column: str, word: str) -> str:
    """The name under which a subgroup is reported."""
    return f"{column} = {word}"


def titles(subgroups: Mapping[str, Sequence[str]]) -> list[str]:
    return [title_of(column, word) for column, words in subgroups.items() for word in words]


def typed_subgroups(options: Iterable[str]) -> dict[str, list[str]]:
    """From the values of `--subgroup COLUMN=WORD,WORD`."""
    subgroups: dict[str, list[str]] = {}
    for option in options:
        column, _, words = option.partition("=")
        if not all(text.strip() for text in (column, *words.split(","))):
            raise PlanError(
                f"--subgroup {option!r} lacks a column or a word. Write subtype=lobular,ductal."
            )
        subgroups.setdefault(column, []).extend(words.split(","))
    return subgroups
