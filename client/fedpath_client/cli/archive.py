"""Commands that get a site's archive ready."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedpath.errors import ManifestError, StateError
from fedpath.terminal import EXIT_ERROR, JsonFlag, print_json
from fedpath_client.cli.options import HERE, Manifest, Mpp, SiteDir

_PICTURES = Path("fedpath-check")

Pictures = Annotated[Path, typer.Option("--out", help="The folder for pictures.")]
Deep = Annotated[bool, typer.Option("--deep", help="Decode every tile; slow on real slides.")]


def manifest(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Searched for images.")],
    out: Annotated[Path | None, typer.Option(help="By default DIR/manifest.csv.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Draft a manifest from a folder. CAMELYON's, PatchCamelyon's and Kaggle's are recognised."""
    from fedpath_client.cohort.drafting import write_draft
    from fedpath_client.cohort.layouts import draft

    if not folder.is_dir():
        raise ManifestError(f"{folder} is not a folder. Give the one that holds the images.")
    drafted, out = draft(folder), out or folder / "manifest.csv"
    notes = write_draft(drafted, folder, out)
    if as_json:
        rows = len(drafted.rows)
        print_json({"path": str(out), "layout": drafted.layout, "cases": rows, "notes": notes})
    else:
        print(
            f"Wrote {out}. Cases: {len(drafted.rows)}. Layout: {drafted.layout}.", *notes, sep="\n"
        )
        print(f"Next: client check {shlex.quote(str(out))}")


def split(
    manifest: Manifest,
    out: Annotated[Path, typer.Option(help="The new manifest.")],
    folds: Annotated[int | None, typer.Option(min=2, max=100, help="Add a `fold` column.")] = None,
    folder: SiteDir = HERE,
) -> None:
    """Copy a manifest with each patient's split, and fold, filled in. Those given stay."""
    from fedpath_client.cohort.drafting import write_splits
    from fedpath_client.cohort.manifest import parse_manifest
    from fedpath_client.site import Site

    site = Site.find(folder)
    known = site.remembered_splits() if site and site.owns(manifest) else {}
    write_splits(parse_manifest(manifest, split_later=True), known, folds, out)
    print(f"Wrote {out}")


def check(
    manifest: Annotated[Path | None, typer.Argument(help="By default the site's own.")] = None,
    plan: Annotated[str | None, typer.Option(help="Check against this plan or preset too.")] = None,
    deep: Deep = False,
    out: Pictures = _PICTURES,
    folder: SiteDir = HERE,
    as_json: JsonFlag = False,
) -> None:
    """Find every problem before a run, and draw a contact sheet. Exits 0 only if there is none."""
    from fedpath.plan.loading import load_plan
    from fedpath_client.checking import report as checking
    from fedpath_client.checking.cases import Scrutiny
    from fedpath_client.site import Site

    site = Site.find(folder)
    if (source := manifest or (site.manifest if site else None)) is None:
        raise StateError("Name a manifest, or a site's folder with --dir.")
    scrutiny = Scrutiny(load_plan(plan).recipe if plan else None, deep)
    report = checking.check(source, site, scrutiny, out)
    print_json(report.model_dump(mode="json")) if as_json else checking.print_report(report)
    if report.problems:
        raise typer.Exit(EXIT_ERROR)


def inspect(
    file: Annotated[Path, typer.Argument(help="An image, or a file of outlines.")],
    annotation: Annotated[Path | None, typer.Option(help="Outlines to draw on the slide.")] = None,
    mpp: Mpp = None,
    groups: Annotated[
        Path | None, typer.Option(help="The folder with groups.toml; by default the nearest.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(help="Write the tumour as .xml or .geojson.")
    ] = None,
    deep: Deep = False,
    out: Pictures = _PICTURES,
    as_json: JsonFlag = False,
) -> None:
    """Show how one file is understood, with a picture for a slide or a mammogram."""
    from fedpath.errors import CaseError
    from fedpath.imaging.slide import where_unstated
    from fedpath.outlines.groups import GROUPS_FILE, read_groups
    from fedpath.outlines.reading import SUFFIXES
    from fedpath_client.checking.inspection import Inspection
    from fedpath_client.cohort.case import Case
    from fedpath_client.cohort.problem import Problem

    folders = [groups] if groups else [*(annotation or file).absolute().parents, HERE]
    nearest = next((folder for folder in folders if (folder / GROUPS_FILE).exists()), None)
    if groups and not nearest:
        raise StateError(f"{groups} has no {GROUPS_FILE}. Give the folder that has it.")
    inspection, meanings = Inspection(), read_groups(nearest or HERE)
    mpp = where_unstated(file, mpp)
    outlines = file if file.suffix.lower() in SUFFIXES else annotation
    if export and not outlines:
        raise StateError("--export needs outlines. Add them with --annotation.")
    try:
        if outlines != file:
            inspection.image(Case(file, "", None, annotation, mpp=mpp, groups=meanings), deep, out)
        if outlines:
            inspection.outlines(outlines, meanings, export)
    except CaseError as error:
        inspection.add(Problem.of(error))
    print_json(inspection.as_json()) if as_json else inspection.print()
    if inspection.faulty:
        raise typer.Exit(EXIT_ERROR)
