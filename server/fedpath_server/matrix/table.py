"""A matrix as it is stored, and as rows of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, Field

from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import Estimate, Figures
from fedpath.metrics.pooling import pooled
from fedpath.plan.recipe import MetricName
from fedpath.plan.schema import FrocConvention
from fedpath.records import Record, Sha256, Stored
from fedpath.terminal import print_table
from fedpath_server.hub.state import Hub

Cases = Literal["test", "validation", "all"]


@dataclass(frozen=True)
class Entry:
    estimate: Estimate | None
    trained_here: bool = False

    def __str__(self) -> str:
        return f"{self.estimate}{' *' * self.trained_here}" if self.estimate else "-"


class Cell(Record):
    """One model at one site."""

    trained_here: bool
    cases: Cases
    figures: Figures | None = None
    subgroups: dict[str, Figures] = Field(default_factory=dict)
    set_aside: int = 0
    held_back: int = 0
    absent: str | None = None

    @classmethod
    def of(cls, answer: Assessment | str, trained_here: bool, cases: Cases) -> "Cell":
        """From a site's answer, or from why it gave none."""
        if isinstance(answer, str):
            return cls(trained_here=trained_here, cases=cases, absent=answer)
        return cls(
            trained_here=trained_here,
            cases=cases,
            figures=answer.comparison.figures[0],
            subgroups={title: s.comparison.figures[0] for title, s in answer.subgroups.items()},
            set_aside=answer.set_aside,
            held_back=answer.held_back,
        )

    def entry(self, name: MetricName) -> Entry:
        return Entry(self.figures.metric(name) if self.figures else None, self.trained_here)

    def has(self, subgroup: str, name: MetricName) -> bool:
        return subgroup in self.subgroups and self.subgroups[subgroup].metric(name) is not None


class ModelScores(Record):
    title: str
    weights_sha256: Sha256 | None
    """None if it could not be trained."""
    sites: dict[str, Cell]


class Matrix(Stored):
    leave_one_out: bool
    metrics: tuple[MetricName, ...]
    froc_convention: FrocConvention
    models: tuple[ModelScores, ...]
    made_at: AwareDatetime

    @property
    def is_whole(self) -> bool:
        cells = (cell for model in self.models for cell in model.sites.values())
        return not any(cell.absent or cell.set_aside for cell in cells)

    def title(self, name: MetricName) -> str:
        return "AUC" if name == "auc" else f"FROC ({self.froc_convention})"

    def rows(self, name: MetricName) -> Iterator[tuple[str, list[Entry]]]:
        """Each site and subgroup, with an entry for each model."""
        sites = list(self.models[0].sites)
        for site in sites:
            cells = [model.sites[site] for model in self.models]
            yield site, [cell.entry(name) for cell in cells]
        for title in self._subgroups():
            having = [
                {site for site, cell in model.sites.items() if cell.has(title, name)}
                for model in self.models
            ]
            if not self.leave_one_out:  # so that along a row the models are on the same cases
                having = [set.intersection(*having)] * len(having)
            entries = []
            for model, where in zip(self.models, having, strict=True):
                cells = [model.sites[site] for site in sorted(where)]
                estimate = pooled((cell.subgroups[title] for cell in cells), name)
                entries.append(Entry(estimate, any(cell.trained_here for cell in cells)))
            yield title, entries

    def notes(self) -> list[str]:
        if self.leave_one_out:
            notes = [
                "The site left out is scored on all its cases; * marks the others' validation."
            ]
        else:
            notes = ["Each site is scored on its test cases; * marks sites that trained the model."]
        for model in self.models:
            for site, cell in model.sites.items():
                reason = cell.figures and next(
                    filter(None, map(cell.figures.reason, self.metrics)), None
                )
                aside = f"cases set aside: {cell.set_aside}" if cell.set_aside else None
                held = f"held back for privacy: {cell.held_back}" if cell.held_back else None
                if remarks := [text for text in (cell.absent, reason, aside, held) if text]:
                    notes.append(f"{model.title}, at {site}: {'; '.join(remarks)}.")
        for title in self._subgroups():
            cells = (
                c for model in self.models for c in model.sites.values() if title in c.subgroups
            )
            if reasons := sorted({r for c in cells if (r := c.subgroups[title].auc_reason)}):
                notes.append(f"{title}, at one or more sites: {'; '.join(reasons)}.")
        return notes

    def _subgroups(self) -> list[str]:
        cells = (cell for model in self.models for cell in model.sites.values())
        return list(dict.fromkeys(title for cell in cells for title in cell.subgroups))


def print_matrix(matrix: Matrix) -> None:
    for name in matrix.metrics:
        print()
        print_table(
            (matrix.title(name), *(model.title for model in matrix.models)),
            [(group, *entries) for group, entries in matrix.rows(name)],
        )
    print("", *matrix.notes(), sep="\n")


class Matrices:
    """The hub's stored ones."""

    def __init__(self, hub: Hub) -> None:
        self._root = hub.folder / "matrices"

    def add(self, matrix: Matrix) -> Path:
        path = self._root / f"{max(self._numbers(), default=0) + 1}.json"
        matrix.save(path)
        return path

    def latest_with(self, weights_sha256: str) -> Matrix | None:
        having = (
            m for m in self._newest_first() for s in m.models if s.weights_sha256 == weights_sha256
        )
        return next(having, None)

    def sites_that_scored(self, weights_sha256: str) -> set[str]:
        rows = (
            s for m in self._newest_first() for s in m.models if s.weights_sha256 == weights_sha256
        )
        return {site for row in rows for site, cell in row.sites.items() if cell.figures}

    def _newest_first(self) -> Iterator[Matrix]:
        return (
            Matrix.load(self._root / f"{n}.json") for n in sorted(self._numbers(), reverse=True)
        )

    def leave_one_out_file(self, run: int) -> Path:
        return self._root / f"run-{run}-leave-one-out.json"

    def _numbers(self) -> list[int]:
        return [int(file.stem) for file in self._root.glob("*.json") if file.stem.isdecimal()]
