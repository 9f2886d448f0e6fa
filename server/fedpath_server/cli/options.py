"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import click
import typer
from typer.core import TyperCommand

HERE = Path()

HubDir = Annotated[Path, typer.Option("--dir", envvar="FEDPATH_HUB", help="The hub's folder.")]
PlanSource = Annotated[str, typer.Argument(metavar="PLAN", help="A TOML file or a preset's name.")]
Again = Annotated[bool, typer.Option("--again", help="Start anew; do not resume.")]
Name = Annotated[str | None, typer.Argument(help="Which model, if there are several.")]
By = Annotated[str | None, typer.Option(help="Who decides; by default the login name.")]
LeaveOneOut = Annotated[
    bool,
    typer.Option(
        "--leave-one-out", help="Also train without each site in turn, and score it there."
    ),
]
Version = Annotated[int | None, typer.Option(help="By default the newest.")]

_LISTS = ("--train", "--holdout", "--trained-at")


class ListOptions(TyperCommand):
    """Lets `--train A B` stand for `--train A --train B`, which is all that Click parses."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        option = ""
        for argument in args:
            if argument.startswith("-"):
                option = argument
            elif option in _LISTS and spelled_out[-1] != option:
                spelled_out.append(option)
            spelled_out.append(argument)
        return super().parse_args(ctx, spelled_out)
