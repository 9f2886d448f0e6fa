"""Commands that train."""

import shlex
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from fedpath.terminal import EXIT_ERROR, EXIT_SET_ASIDE, JsonFlag, print_json
from fedpath_server.cli.options import HERE, Again, HubDir, LeaveOneOut, PlanSource


class Shown(StrEnum):
    SLIDES = "slides"
    MAMMOGRAPHY = "mammography"


def demo(
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for everything; by default named after the preset."),
    ] = None,
    modality: Annotated[Shown, typer.Option(help="What the hospitals have.")] = Shown.SLIDES,
) -> None:
    """Generate five small hospitals, then train, gate, promote, pull and predict."""
    from fedpath_server.demo.tour import TOURS, run_demo

    tour = TOURS[modality]
    if run_demo(out or Path(f"fedpath-{tour.preset}"), tour).verdict != "pass":
        raise typer.Exit(EXIT_ERROR)


def plan(
    preset: Annotated[str | None, typer.Argument(help="Leave out to list the presets.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print a preset to save and edit, or check a plan. With --json, defaults are filled in."""
    from fedpath.plan.loading import load_plan, plan_file, preset_names

    if preset is None:
        print_json(preset_names()) if as_json else print("\n".join(preset_names()))
        return
    loaded = load_plan(preset)
    if as_json:
        print_json(loaded.model_dump(mode="json"))
    else:
        print(plan_file(preset).read_text("utf-8-sig"), end="")


def check(source: PlanSource, folder: HubDir = HERE, as_json: JsonFlag = False) -> None:
    """Ask each site whether it can run a plan, and show its counts. Exits 0 only if all can."""
    from fedpath.plan.loading import load_plan
    from fedpath_server.hub.federation import open_federation
    from fedpath_server.hub.state import Hub
    from fedpath_server.readiness import check_plan, print_readiness

    loaded, hub = load_plan(source), Hub.open(folder)
    with open_federation(hub) as federation:
        readiness = check_plan(loaded, hub, federation)
    print_json(readiness.model_dump(mode="json")) if as_json else print_readiness(readiness)
    if not readiness.ready:
        raise typer.Exit(EXIT_ERROR)


def run(
    source: PlanSource,
    again: Again = False,
    leave_one_out: LeaveOneOut = False,
    folder: HubDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Train a plan across the sites, or resume it, and register the best round."""
    from fedpath.plan.loading import load_plan
    from fedpath_server.hub.federation import open_federation
    from fedpath_server.hub.state import Hub

    loaded, hub = load_plan(source), Hub.open(folder)
    with open_federation(hub) as federation:
        from fedpath_server.candidates import train_candidate
        from fedpath_server.matrix.table import print_matrix
        from fedpath_server.publishing import publish
        from fedpath_server.rounds.ledger import Ledger
        from fedpath_server.status import absences_in_words
        from fedpath_server.tracking import open_tracker

        with open_tracker(hub.settings.mlflow_uri) as tracker:
            card, matrix = train_candidate(
                hub, federation, tracker, loaded, again=again, leave_one_out=leave_one_out
            )
            page = publish(hub, tracker, card)
    absences = Ledger(hub).run(card.lineage.run).absences
    if as_json:
        result = {
            "name": card.name,
            "version": card.version,
            "report": str(page),
            "absences": absences,
        }
        result |= card.lineage.model_dump(include={"run", "round"})
        print_json(result | ({"leave_one_out": matrix.model_dump(mode="json")} if matrix else {}))
    else:
        if matrix:
            print_matrix(matrix)
        for line in absences_in_words(absences):
            print(line)
        print(f"Round {card.lineage.round} is registered as {card.title}.\nReport: {page}")
        print("Next: `server gate` asks the held-out sites. To train anew, add --again.")
    if absences or (matrix and not matrix.is_whole):
        raise typer.Exit(EXIT_SET_ASIDE)


def stop(folder: HubDir = HERE) -> None:
    """End the run or gate that is under way. Sites stop at a checkpoint, from which it resumes."""
    from fedpath_server.hub.federation import stop_steering
    from fedpath_server.hub.state import Hub

    if stop_steering(Hub.open(folder)):
        print("Stopped. The same command resumes it.")
    else:
        print("No command was under way. Any work that one had left with the sites is called off.")


def simulate(
    source: PlanSource,
    train: Annotated[list[Path], typer.Option(metavar="DIR...", help="Each has manifest.csv.")],
    holdout: Annotated[list[Path], typer.Option(metavar="DIR...", help="Each has manifest.csv.")],
    out: Annotated[Path, typer.Option(help="The folder for the hub, the sites and the result.")],
    leave_one_out: LeaveOneOut = False,
    matrix: Annotated[bool, typer.Option("--matrix", help="Then score it at every site.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run, gate and promote a plan with a real hub and real clients, all on this machine."""
    from fedpath.plan.loading import load_plan
    from fedpath_server.gate.printing import print_verdict
    from fedpath_server.simulation import layout_of, local_federation, train_and_promote

    loaded = load_plan(source)
    with local_federation(out, layout_of(train, holdout)) as local:
        card, verdict = train_and_promote(local, loaded, leave_one_out=leave_one_out, matrix=matrix)
    if as_json:
        print((out / "result.json").read_text())
    else:
        print_verdict(card, verdict, is_champion=True)
        print(f"Report:    {out / 'report.html'}")
        print(f"Candidate: {out / 'model'}\nFigures:   {out / 'result.json'}")
        print(f"MLflow:    server start --dir {shlex.quote(str(out / 'hub'))}")


def compare(
    source: PlanSource,
    variants: Annotated[
        Path | None, typer.Option(help="A TOML file with a table of changes for each variant.")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="How many seeds.")] = 1,
    folds: Annotated[int | None, typer.Option(min=2, max=20, help="Cross-validate.")] = None,
    baselines: Annotated[
        bool, typer.Option(help="Train at each site alone and, in a simulation, on pooled cases.")
    ] = True,
    train: Annotated[
        list[Path] | None, typer.Option(metavar="DIR...", help="Simulate these sites.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The simulation's folder.")] = None,
    again: Again = False,
    folder: HubDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Train variants of a plan, and rank them on the training sites' validation."""
    from fedpath.plan.loading import load_plan
    from fedpath_server.comparison.ranking import print_ranking
    from fedpath_server.comparison.study import Study, read_variants
    from fedpath_server.hub.federation import open_federation
    from fedpath_server.hub.state import Hub
    from fedpath_server.simulation import layout_of, local_federation

    if bool(train) != bool(out):
        raise typer.BadParameter("a simulation needs both --train and --out.")
    loaded = load_plan(source)
    changed = read_variants(variants, loaded) if variants else {}
    study = Study(plan=loaded, variants=changed, repeats=repeats, folds=folds, baselines=baselines)
    with ExitStack() as stack:
        if train and out:
            layout = layout_of(train, []).with_pooled_site()
            local = stack.enter_context(local_federation(out, layout))
            hub, pooled = local.hub, layout.pooled_site
            federation = stack.enter_context(open_federation(hub, local.children.check))
        else:
            hub, pooled = Hub.open(folder), None
            federation = stack.enter_context(open_federation(hub))
        from fedpath_server.comparison.running import BEST_FILE, PICTURE_FILE, run_study
        from fedpath_server.tracking import open_tracker

        tracker = stack.enter_context(open_tracker(hub.settings.mlflow_uri))
        ranking, results = run_study(
            hub, federation, tracker, study, pooled_site=pooled, again=again
        )
    if as_json:
        print_json({"folder": str(results), **ranking.model_dump(mode="json")})
    else:
        print_ranking(ranking, loaded.evaluation.froc)
        if ranking.best:
            print(f"Picture:   {results / PICTURE_FILE}")
            print(f"Best plan: {results / BEST_FILE} ({ranking.best})")
    if ranking.failed or not ranking.best:
        raise typer.Exit(EXIT_SET_ASIDE if ranking.best else EXIT_ERROR)
