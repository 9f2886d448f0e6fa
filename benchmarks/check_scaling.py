"""Times `client check` on cohorts of several sizes, made of links to one site's files.

python benchmarks/check_scaling.py MANIFEST 1000 10000
"""

import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.cohort.table import write_table
from measuring import measure

if __name__ == "__main__":
    cases = read_manifest(Path(sys.argv[1]))
    for size in map(int, sys.argv[2:]):
        with tempfile.TemporaryDirectory() as name:
            folder, rows = Path(name), []
            for index, case in enumerate(islice(cycle(cases), size)):
                link = folder / f"{index}{case.path.suffix}"
                link.symlink_to(case.path)
                rows.append((link.name, case.label, index, case.annotation, "train"))
            write_table(folder / "m.csv", ("path", "label", "patient", "annotation", "split"), rows)
            seconds, memory = measure("client", "check", folder / "m.csv", "--out", folder / "out")
            print(f"{size} cases: {seconds:.1f} s, {memory:.2f} GB")
