"""A fitted triage, in words."""

from fedpath.terminal import print_table
from fedpath_client.triage.features import FEATURE_NAMES
from fedpath_client.triage.figures import Group, Method
from fedpath_client.triage.sorting import Triage
from fedpath_client.triage.trees import Tree

_TITLES: dict[Method, str] = {"rrcart": "RRCART", "threshold": "A threshold on confidence"}


def print_triage(triage: Triage) -> None:
    if triage.withheld:
        print(f"Every slide will need review: {triage.withheld}.\n")
    for method, judged in sorted(triage.judged.items(), key=lambda one: one[0] != triage.method):
        chosen = " (chosen)" if method == triage.method else ""
        clears = "would clear" if triage.withheld or not chosen else "clears"
        print(
            f"{_TITLES[method]}{chosen} {clears} {judged.share_cleared:.0%} of the judged slides."
        )
        groups = {"ready to report": judged.ready, "needs review": judged.review, "all": judged.all}
        header = ["", "slides", "errors", "error rate", "up to (95%)"]
        header += ["pathologists' errors", "Poisson p"] * (judged.all.poisson_p is not None)
        print_table(header, [[name, *_cells(group)] for name, group in groups.items()])
        print(f"Fisher's test between the two groups: p = {judged.fisher_p:.2g}")
        tried = triage.fitted_on[method]
        print(
            f"In cross-validation on the {tried.all.slides} fitting slides, it cleared "
            f"{tried.ready.slides} with {tried.ready.errors} errors."
        )
        print("Its rule clears:", *_paths(triage.rules[method]) or ["nothing"], sep="\n  ")
        print()


def _cells(group: Group) -> list[object]:
    rates = ("" if rate is None else f"{rate:.1%}" for rate in (group.error_rate, group.error_high))
    tests = (f"{n:.2g}" for n in (group.expected_errors, group.poisson_p) if n is not None)
    return [group.slides, group.errors, *rates, *tests]


def _paths(tree: Tree, node: int = 0, so_far: tuple[str, ...] = ()) -> list[str]:
    if tree.left[node] == -1:
        return [", and ".join(so_far)] if tree.value[node] else []
    name = (*FEATURE_NAMES, "confidence")[tree.feature[node]]
    return [
        path
        for child, sign in ((tree.left[node], "<="), (tree.right[node], ">"))
        for path in _paths(tree, child, (*so_far, f"{name} {sign} {tree.threshold[node]:.3g}"))
    ]
