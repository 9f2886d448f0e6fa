"""A verdict in words."""

from fedpath.bundle import ModelCard
from fedpath.terminal import print_table
from fedpath.verdict import Verdict


def shortage(verdict: Verdict) -> str | None:
    if not verdict.more_patients:
        return None
    return (
        f"It would take about {verdict.more_patients:,} more held-out patients, if the figures "
        "stay as they are."
    )


def print_verdict(card: ModelCard, verdict: Verdict, *, is_champion: bool) -> None:
    print()
    print_table(("rule", "answer", ""), [(r.rule, r.answer, r.detail) for r in verdict.rulings])
    if any(found.metric == "froc" for found in verdict.contrasts):
        print(f"FROC is by the {card.evaluation.froc} convention.")
    if verdict.verdict != "pass":
        outcome = "It is not promoted."
    else:
        outcome = "It is the champion." if is_champion else "`server promote` releases it."
    print(f"\nVerdict on {card.title}: {verdict.verdict}. {outcome}")
    if remark := card.scope or shortage(verdict):
        print(remark)
