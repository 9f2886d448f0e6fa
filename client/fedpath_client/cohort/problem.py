"""Something wrong at a site, told to its own admin."""

from typing import Self

from fedpath.codes import WARNINGS, Code
from fedpath.errors import CodedError
from fedpath.records import Record


class Problem(Record):
    code: Code
    row: int | None = None
    """In the manifest, as a spreadsheet numbers it."""
    message: str
    """Names the item, the value and the fix."""

    @classmethod
    def of(cls, error: CodedError, row: int | None = None) -> Self:
        return cls(code=error.code, row=row, message=str(error))

    @property
    def is_warning(self) -> bool:
        return self.code in WARNINGS

    def __str__(self) -> str:
        return f"{'' if self.row is None else f'row {self.row}: '}{self.message} [{self.code}]"
