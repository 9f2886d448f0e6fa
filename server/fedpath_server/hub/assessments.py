"""Asking sites for figures."""

from collections.abc import Collection, Sequence

from fedpath.bundle import Model
from fedpath.errors import MessageError
from fedpath.messages.replies import Assessment, Result
from fedpath.messages.tasks import Compare, Validate
from fedpath_server.hub.federation import Federation


def gather_assessments(
    federation: Federation,
    sites: Collection[str],
    work: Validate | Compare,
    models: Sequence[Model],
    deadline_minutes: float,
) -> tuple[dict[str, Assessment], dict[str, str]]:
    """The answers in order of site name, and why each other site gave none."""
    answers = {}

    def accept(site: str, answer: Result, _: Sequence[bytes]) -> None:
        if not (
            isinstance(answer, Assessment)
            and len(answer.comparison.figures) == len(models)
            and len(answer.comparison.paired_variances) == len(models) - 1
        ):
            raise MessageError("its reply does not have figures for each model")
        answers[site] = answer

    absent = federation.ask(sites, work, models, accept, deadline_minutes)
    return dict(sorted(answers.items())), absent
