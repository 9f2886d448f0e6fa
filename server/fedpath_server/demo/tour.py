"""The demo from start to finish, through the same hub and commands as a real federation."""

import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fedpath.errors import StateError
from fedpath.plan.loading import load_plan
from fedpath.terminal import log
from fedpath.verdict import Verdict
from fedpath_server.demo.clinics import write_clinics
from fedpath_server.demo.hospitals import write_hospitals
from fedpath_server.gate.printing import print_verdict
from fedpath_server.rounds.ledger import Ledger
from fedpath_server.simulation import CLIENT, layout_of, local_federation, train_and_promote


@dataclass(frozen=True)
class Tour:
    preset: str
    images: str
    write_sites: Callable[[Path], tuple[list[Path], list[Path]]]
    predicted: str
    """A pattern for the files of a site's first two patients, of whom the second has cancer."""


TOURS = {
    "slides": Tour("demo", "slides", write_hospitals, "*-0[01].tif"),
    "mammography": Tour("demo-mammography", "mammograms", write_clinics, "*-0[01]-*.dcm"),
}


def run_demo(out: Path, tour: Tour) -> Verdict:
    log.info("Drawing %s for five hospitals in %s", tour.images, out / "hospitals")
    others = (other.predicted for other in TOURS.values() if other is not tour)
    if any(next(out.glob(f"hospitals/*/{pattern}"), None) for pattern in others):
        raise StateError(f"{out} holds the demo of another modality. Choose another --out.")
    train, holdout = tour.write_sites(out / "hospitals")
    with local_federation(out, layout_of(train, holdout)) as local:
        card, verdict = train_and_promote(local, load_plan(tour.preset))
        print_verdict(card, verdict, is_champion=True)
        if verdict.verdict != "pass":
            return verdict
        site, bundle = holdout[0], out / "champion"
        slides = sorted(site.glob(tour.predicted))
        log.info("Hospital %s pulls the champion and predicts two patients.", site.name)
        for command in (
            ["pull", "--dir", local.site_folder(site.name), "--out", bundle],
            ["predict", bundle, *slides, "--out", out / "predictions"],
        ):
            local.children.start("predict", [*CLIENT, *command])
            local.children.finish("predict")
    # `make demo` runs this from a virtual environment that is not on the user's PATH.
    program = "server" if shutil.which("server") else sys.argv[0]
    restart = shlex.join([program, "start", "--dir", str(out / "hub")])
    client = "client" if program == "server" else str(Path(program).with_name("client"))
    review = shlex.join([client, "review", str(out / "predictions")])
    curves = local.hub.settings.mlflow_uri + Ledger(local.hub).run(card.lineage.run).curves_page
    print(
        f"\nWhere to look (these {tour.images} are drawn, so the figures say nothing of real "
        "tissue):\n"
        f"  the model's report   {out / 'report.html'}\n"
        f"  what it found        {out / 'predictions'}/*.overlay.png\n"
        f"  the calls            {out / 'predictions' / 'predictions.csv'}\n"
        f"  the images, to mark  {review}\n"
        f"  the promoted model   {bundle}\n"
        f"  each site's curves   {restart}\n"
        f"                       then open {curves}"
    )
    return verdict
