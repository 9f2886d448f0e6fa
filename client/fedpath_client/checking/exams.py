"""What is odd about a manifest's exams, taken whole."""

from collections.abc import Iterator, Sequence

from fedpath.codes import Code
from fedpath.mammography.tags import tags_of
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.exams import breasts_of, exams_of, oddities
from fedpath_client.cohort.problem import Problem


def exam_warnings(mammograms: Sequence[Case]) -> Iterator[Problem]:
    ill_sides = []
    for exam in exams_of(mammograms):
        first = exam[0].case
        if odd := oddities(exam):
            message = (
                f"The exam with {first.path.name} has {odd}. It is used as it is; if that is "
                "wrong, correct `exam`, `laterality` or `view`."
            )
            yield Problem(code=Code.ODD_VIEWS, row=first.row, message=message)
        for view in exam:
            if (own := tags_of(view.case.path).laterality) not in ("", view.laterality):
                message = f"{view.case.path.name} says it is side {own}. The manifest's word holds."
                yield Problem(code=Code.ODD_VIEWS, row=view.case.row, message=message)
        for views in breasts_of(exam):
            if len({view.case.positive for view in views}) > 1:
                message = (
                    f"The views of the breast in {views[0].case.path.name} have unlike labels. "
                    "Each trains with its own, and the breast counts as positive."
                )
                yield Problem(code=Code.ODD_LABELS, row=views[0].case.row, message=message)
        ill_sides.append(len({view.laterality for view in exam if view.case.positive}))
    if (both := ill_sides.count(2)) > max(1, ill_sides.count(1)):
        message = (
            f"{both} exams, most of the positive ones, are positive in both breasts. A label is "
            "that of its own breast: make the healthy side's rows negative."
        )
        yield Problem(code=Code.ODD_LABELS, message=message)
