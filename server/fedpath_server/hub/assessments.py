"""Asking sites for figures."""

from collections.abc import Collection, Sequence

from fedpath.bundle import Model
from fedpath.errors import MessageError
from fedpath.messages.replies import Assessment, Result
from fedpath.messages.tasks import Compare, Score, Validate
from fedpath.plan.schema import Plan
from fedpath.plan.subgroups import titles
from fedpath_server.hub.federation import Federation


def gather_assessments(
    federation: Federation,
    sites: Collection[str],
    plan: Plan,
    work: Validate | Compare | Score,
    models: Sequence[Model],
    needed: int = 0,
) -> tuple[dict[str, Assessment], dict[str, str]]:
    """The answers in order of site name, and why each other site gave none."""
    answers = {}
    subgroups = [] if isinstance(work, Validate) else titles(work.evaluation.subgroups)

    def accept(site: str, answer: Result, _: Sequence[bytes]) -> None:
        if not isinstance(answer, Assessment) or list(answer.subgroups) != subgroups:
            raise MessageError("its reply does not have the figures that were asked for")
        for part in (answer.comparison, *(s.comparison for s in answer.subgroups.values())):
            if (len(part.figures), len(part.paired_variances)) != (len(models), len(models) - 1):
                raise MessageError("its reply does not have figures for each model")
            if any(one.auc and not one.patients for one in part.figures):
                raise MessageError("its reply has figures without their numbers of patients")
        answers[site] = answer

    absent = federation.ask(sites, plan, work, models, accept, needed)
    return dict(sorted(answers.items())), absent
