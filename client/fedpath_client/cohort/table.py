"""Delimited text as spreadsheets save it."""

import csv
import io
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from fedpath.errors import ManifestError
from fedpath.files import read_text

MAX_FILE_MB = 512
MAX_TITLE_ROWS = 50
DELIMITERS = ",;\t|"


def rows_of(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Numbered as a spreadsheet shows them, with cells trimmed and empty rows left out."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for number, row in enumerate(reader, start=1):
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield number, cells


def read_table(path: Path, key_column: str) -> list[tuple[int, dict[str, str]]]:
    """The rows under the first row that has `key_column`, by lower-case column name."""
    text = read_text(path, ManifestError, MAX_FILE_MB)
    try:
        for delimiter in DELIMITERS:
            rows = rows_of(text, delimiter)
            for _, cells in islice(rows, MAX_TITLE_ROWS):
                header = [cell.lower() for cell in cells]
                if key_column in header:
                    return _named(path, header, rows)
    except csv.Error as cause:
        raise ManifestError(f"{path} is not valid CSV ({cause}). Check its quotes.") from None
    raise ManifestError(
        f"{path} has no header row with a `{key_column}` column. Add one, such as: path,label"
    )


def _named(
    path: Path, header: list[str], rows: Iterator[tuple[int, list[str]]]
) -> list[tuple[int, dict[str, str]]]:
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise ManifestError(f"{path} has two columns named `{min(repeated)}`. Rename one.")
    table = []
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise ManifestError(
                f"{path}, row {number} has more cells than the header. "
                "Put quotes around a value that contains the separator."
            )
        table.append((number, dict(zip(header, cells + [""] * len(header), strict=False))))
    return table


def parse_number(text: str) -> float:
    """With a decimal point or comma; NaN if it is not a number."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return float("nan")
