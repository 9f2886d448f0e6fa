"""Arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

HERE = Path()


class Froc(StrEnum):
    NEGATIVE_SLIDES = "negative-slides"
    CAMELYON16 = "camelyon16"


class Rows(StrEnum):
    TEST = "test"
    VAL = "val"
    TRAIN = "train"
    ALL = "all"


SiteDir = Annotated[Path, typer.Option("--dir", envvar="FEDPATH_SITE", help="The site's folder.")]
Bundle = Annotated[Path, typer.Argument(help="A bundle folder, as `pull` writes it.")]
Manifest = Annotated[Path, typer.Argument(help="A CSV or XLSX file with a row for each case.")]
SplitOption = Annotated[Rows, typer.Option("--split", help="Which cases to measure.")]
FullPrecision = Annotated[
    bool, typer.Option("--full-precision", help="Compute in float32 on any hardware.")
]
FROC_HELP = "Which slides' false detections count: the negative ones, or all as in CAMELYON16."


Mpp = Annotated[float | None, typer.Option(min=0.1, max=20, help="µm/px of files that state none.")]
