"""The demo from start to finish, through the same hub and commands as a real federation."""

import shlex
import shutil
import sys
from pathlib import Path

from fedpath.plan.loading import load_plan
from fedpath.terminal import log
from fedpath.verdict import Verdict
from fedpath_server.demo.hospitals import write_hospitals
from fedpath_server.gate.printing import print_verdict
from fedpath_server.rounds.ledger import Ledger
from fedpath_server.simulation import CLIENT, layout_of, local_federation, train_and_promote


def run_demo(out: Path) -> Verdict:
    log.info("Drawing slides for five hospitals in %s", out / "hospitals")
    train, holdout = write_hospitals(out / "hospitals")
    with local_federation(out, layout_of(train, holdout)) as local:
        card, verdict = train_and_promote(local, load_plan("demo"))
        print_verdict(card, verdict, is_champion=True)
        if verdict.verdict != "pass":
            return verdict
        site, bundle = holdout[0], out / "champion"
        slides = sorted(site.glob("*.tif"))[:2]
        log.info("Hospital %s pulls the champion and predicts two slides.", site.name)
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
        "\nWhere to look (these slides are drawn, so the figures say nothing of real tissue):\n"
        f"  the model's report   {out / 'report.html'}\n"
        f"  a metastasis found   {out / 'predictions' / slides[1].stem}.overlay.png\n"
        f"  the calls            {out / 'predictions' / 'predictions.csv'}\n"
        f"  the slides, to mark  {review}\n"
        f"  the promoted model   {bundle}\n"
        f"  each site's curves   {restart}\n"
        f"                       then open {curves}"
    )
    return verdict
