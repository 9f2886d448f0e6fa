"""Gathering what the hub knows of a model into its page."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedpath.bundle import ModelCard
from fedpath.errors import StateError
from fedpath.files import write_atomic
from fedpath.metrics.figures import OF_SLIDES, TITLES
from fedpath_server.gate.printing import shortage
from fedpath_server.hub.state import Hub
from fedpath_server.matrix.table import Matrices, Matrix
from fedpath_server.registry import Registry
from fedpath_server.report.curves import draw_learning, draw_roc_and_froc
from fedpath_server.report.forest import draw_forest
from fedpath_server.report.heat import draw_matrix
from fedpath_server.rounds.ledger import Ledger, Round, Run
from fedpath_server.status import absences_in_words

_SIGNATURE = b'<meta name="generator" content="fedpath">'


@dataclass(frozen=True)
class Report:
    path: Path
    html: str
    plots: Mapping[str, str]


def write_report(hub: Hub, card: ModelCard) -> Report:
    """Into the hub's `reports` folder."""
    registry, matrices = Registry(hub), Matrices(hub)
    run = None if card.is_imported else Ledger(hub).run(card.lineage.run)
    left_out = matrices.leave_one_out_file(card.lineage.run)
    tables = {
        "matrix": matrices.latest_with(card.spec.weights_sha256),
        "leave-one-out": Matrix.load(left_out) if left_out.exists() else None,
    }
    plots = dict(_plots(card, run, tables))
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    is_slide = "froc" in card.spec.recipe.metrics
    html = templates.get_template("page.html").render(
        card=card,
        verdict=card.gate,
        shortage=card.gate and shortage(card.gate),
        run=run,
        absences=absences_in_words(run.absences) if run else [],
        spans=_spans(run.finished_rounds) if run else [],
        champions=[champion.version for champion in registry.champions(card.name)],
        incumbent=registry.incumbent(card.name),
        history=registry.history(card.name),
        matrices=tables,
        measures={name: t for name, t in TITLES.items() if is_slide or name not in OF_SLIDES},
        tiles=lambda span, site: sum(entry.updates[site].tiles for entry in span),
        plots={name: b64encode(svg.encode()).decode() for name, svg in plots.items()},
        now=datetime.now(UTC),
    )
    report = Report(hub.folder / "reports" / f"{card.name}-v{card.version}.html", html, plots)
    write_atomic(report.path, html.encode(errors="replace"))
    return report


def export_page(report: Report, out: Path | None) -> Path:
    """To a file or folder of the user's, but never over a file that is not such a report."""
    path = out / report.path.name if out and out.is_dir() else out or Path(report.path.name)
    if path.exists():
        with path.open("rb") as file:
            if _SIGNATURE not in file.read(1024):
                raise StateError(f"{path} exists, and is not a report. Choose another --out.")
    write_atomic(path, report.path.read_bytes())
    return path


def _plots(
    card: ModelCard, run: Run | None, tables: Mapping[str, Matrix | None]
) -> Iterator[tuple[str, str]]:
    if card.gate:
        for name in dict.fromkeys(found.metric for found in card.gate.contrasts):
            yield f"forest-{name}", draw_forest(card.gate, name)
        if any(site.candidate.roc_curve for site in card.gate.sites.values()):
            yield "curves", draw_roc_and_froc(card.gate.sites)
    if run:
        yield "learning", draw_learning(run)
    yield from ((name, draw_matrix(matrix)) for name, matrix in tables.items() if matrix)


def _spans(rounds: Sequence[Round]) -> list[list[Round]]:
    """Consecutive rounds in which the same sites took part, and set as many cases aside."""

    def attendance(entry: Round) -> object:
        return list(entry.updates), entry.absent, [entry.set_aside(site) for site in entry.sites]

    return [list(span) for _, span in groupby(rounds, attendance)]
