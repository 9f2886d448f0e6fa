"""Tables as spreadsheets save them: delimited text, or XLSX."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from fedpath.codes import Code
from fedpath.errors import ManifestError
from fedpath.files import read_bytes, read_text, write_atomic

MAX_FILE_MB = 512
MAX_TITLE_ROWS = 50
MAX_COLUMNS = 1000
DELIMITERS = ",;\t|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

Row = dict[str, str]
Table = list[tuple[int, Row]]
"""Each row with its number as a spreadsheet shows it, and its cells by lower-case column name."""
_Lines = Iterator[tuple[int, list[str]]]


def rows_of(text: str, delimiter: str) -> _Lines:
    return _tidied(
        csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    )


def _tidied(rows: Iterable[Iterable[str]]) -> _Lines:
    for number, row in enumerate(rows, start=1):
        cells = [_unguarded(cell.strip()) for cell in row]
        if any(cells):
            yield number, cells


def read_table(path: Path, *key_columns: str) -> Table:
    """The rows under the first row that has a key column; an earlier key is preferred."""
    try:
        for key in key_columns:
            for rows in _readings(path):
                for _, cells in islice(rows, MAX_TITLE_ROWS):
                    header = [cell.lower() for cell in cells]
                    if key in header:
                        return _named(path, header, rows)
    except csv.Error as cause:
        raise ManifestError(f"{path} is not valid CSV ({cause}). Check its quotes.") from None
    raise ManifestError(f"{path} has no header row with a `{key_columns[0]}` column. Add one.")


def _readings(path: Path) -> Iterator[_Lines]:
    """Each way to see the file as rows: a workbook's sheets, or text under each delimiter."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        yield from _sheets(path)
    else:
        text = read_text(path, ManifestError, MAX_FILE_MB)
        yield from (rows_of(text, delimiter) for delimiter in DELIMITERS)


def _sheets(path: Path) -> Iterator[_Lines]:
    import openpyxl  # slow to import

    file = io.BytesIO(read_bytes(path, ManifestError, MAX_FILE_MB))
    try:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_FILE_MB << 20:
            raise ManifestError(
                f"{path} unpacks to over {MAX_FILE_MB} MB. Use CSV.", Code.OVER_LIMIT
            )
        with warnings.catch_warnings(action="ignore"):  # about styles, which do not matter here
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs state a wrong size, which would drop rows
                yield iter(
                    list(_tidied(map(_shown, row[:MAX_COLUMNS]) for row in sheet.iter_rows()))
                )
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError) as cause:
        raise ManifestError(f"{path} is not an XLSX workbook ({cause}). Save it again.") from None


def _shown(cell: Any) -> str:
    """The number 7 in the format 000 is patient 007."""
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)


def _named(path: Path, header: list[str], rows: _Lines) -> Table:
    if len(header) > MAX_COLUMNS:
        raise ManifestError(f"{path} has over {MAX_COLUMNS} columns. Drop some.", Code.OVER_LIMIT)
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise ManifestError(f"{path} has two columns named `{min(repeated)}`. Rename one.")
    table = []
    for number, cells in rows:
        if any(cells[len(header) :]):
            raise ManifestError(
                f"{path}, row {number} has more cells than the header. Name that column, or "
                "put quotes around a value that contains the separator."
            )
        table.append((number, dict(zip(header, cells + [""] * len(header), strict=False))))
    return table


def write_table(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows(map(_guarded, row) for row in (header, *rows))
    # Without the mark, Excel misreads any text outside ASCII.
    write_atomic(
        path, text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")
    )


def _guarded(value: object) -> object:
    """Keeps a spreadsheet from running a file's name as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell.startswith(_FORMULA_STARTS, 1) else cell


def parse_number(text: str) -> float:
    """With a decimal point or comma; NaN if it is not a number."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return float("nan")
