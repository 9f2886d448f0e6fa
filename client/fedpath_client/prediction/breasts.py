"""Each breast's and each exam's score, from those of their images."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from fedpath.records import Record
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.exams import (
    STANDARD_VIEWS,
    Strays,
    View,
    breast_mean,
    breasts_of,
    oddities,
)
from fedpath_client.prediction.row import Prediction


class Summary(Record):
    """Of a breast or an exam. One with an image that failed is called positive, or not at all."""

    patient: str | None
    exam: str | None
    laterality: str | None
    """Of an exam, that of its higher score."""
    score: float | None
    call: Literal["positive", "negative"] | None
    images: int
    not_analysed: int
    odd_views: str | None


def summaries(rows: Iterable[Prediction], threshold: float) -> tuple[list[Summary], list[Summary]]:
    """The breasts, and the exams, which score as their higher breast."""
    exams: dict[tuple[str, str], dict[View, Prediction]] = {}
    for row in rows:
        case = Case(Path(row.path), row.patient or "")
        view = View(case, row.exam or "", row.laterality or "", row.view or "")
        exams.setdefault((case.patient, view.exam), {})[view] = row

    def summary(
        rows: Sequence[Prediction], side: str | None, score: float | None, odd: str, lost: int
    ) -> Summary:
        failed, positive = lost + sum(row.score is None for row in rows), (score or 0) >= threshold
        return Summary(
            patient=rows[0].patient,
            exam=rows[0].exam,
            laterality=side or None,
            score=score if positive or not failed else None,
            call="positive" if positive else None if failed else "negative",
            images=len(rows),
            not_analysed=failed,
            odd_views=odd or None,
        )

    every_breast, every_exam = [], []
    failed = {view for exam in exams.values() for view, row in exam.items() if row.score is None}
    strays = Strays(failed)
    for _, exam in sorted(exams.items()):
        breasts = []
        doubted = set() if failed.issuperset(exam) else strays.sides_in_doubt(exam)
        for views in breasts_of(exam):
            scores = {view: score for view in views if (score := exam[view].score) is not None}
            side, mean = views[0].laterality, breast_mean(scores) if scores else None
            odd = oddities(views, [title for title in STANDARD_VIEWS if title[0] == side])
            breasts.append(
                summary([exam[view] for view in views], side, mean, odd, side in doubted)
            )
        worst = max(breasts, key=lambda breast: breast.score or 0)
        every_breast += breasts
        lost, odd = len(doubted) * failed.isdisjoint(exam), oddities([*exam])
        every_exam.append(summary([*exam.values()], worst.laterality, worst.score, odd, lost))
    return every_breast, every_exam
