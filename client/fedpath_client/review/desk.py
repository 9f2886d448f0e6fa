"""All that is under review: one model's results, a second's calls, and the site's mined regions."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from fedpath.bundle import sha256
from fedpath.errors import StateError
from fedpath.files import fingerprint
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.table import write_table
from fedpath_client.hard_negatives import HardNegatives
from fedpath_client.prediction.results import RECORD_FILE, Results, recorded_results
from fedpath_client.prediction.row import Prediction
from fedpath_client.prediction.slide_record import RECORD_SUFFIX, SlideRecord
from fedpath_client.review.marks import Mark, Marks
from fedpath_client.site import Site


@dataclass(frozen=True)
class Item:
    """A slide or a patch, known from the results, from mining, or from both."""

    case: Case
    """With its split, if it is in the site's manifest."""
    row: Prediction | None = None
    content: str | None = None
    """When it was predicted."""
    mined: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return sha256(bytes(self.case.path))[:16]


@dataclass(frozen=True)
class State:
    results: Results | None
    other: Results | None
    items: dict[str, Item]


class Desk:
    def __init__(self, results: Path | None, against: Path | None, site: Site | None) -> None:
        if not (home := site.folder if site else results) or (against and not results):
            raise StateError(
                "Name the folder that `client predict` wrote. "
                "For mined regions alone, name the site's folder with --dir."
            )
        self.folder, self._against, self.site, self.marks = results, against, site, Marks(home)
        self._read = lru_cache(1)(self._read_state)
        self.state()
        if site and results and (earlier := Marks(results).history()):  # made without the site
            self.marks.add(earlier)

    def state(self) -> State:
        """Read again when a prediction or a round has added to it."""
        files = [folder / RECORD_FILE for folder in (self.folder, self._against) if folder]
        files += [self.site.manifest, self.site.mined_folder] if self.site else []
        return self._read(tuple(map(fingerprint, files)))

    def item(self, key: str) -> Item:
        if (item := self.state().items.get(key)) is None:
            raise StateError("That slide is no longer listed. Reload the page.")
        return item

    def file_of(self, item: Item, suffix: str) -> Path | None:
        stem = item.row and item.row.files
        return self.folder / f"{stem}{suffix}" if self.folder and stem else None

    def record_of(self, item: Item) -> SlideRecord | None:
        file = self.file_of(item, RECORD_SUFFIX)
        return SlideRecord.load(file) if file else None

    def content_of(self, item: Item) -> str:
        path = item.case.path
        try:
            content = item.case.content()
        except OSError as cause:
            raise StateError(f"{path} cannot be read: {cause.strerror}. Restore it.") from None
        if item.content not in (None, content):
            raise StateError(f"{path} has changed since it was predicted. Predict it again.")
        return content

    def export(self, file: Path) -> int:
        if file.exists():
            raise StateError(f"{file} exists. Choose another name.")
        marks = self.marks.history()
        rows = (mark.model_dump(mode="json").values() for mark in marks)
        write_table(file, list(Mark.model_fields), rows)
        return len(marks)

    def _read_state(self, _fingerprints: tuple[str, ...]) -> State:
        results, other = (_results_in(f) if f else None for f in (self.folder, self._against))
        listed = {case.path.resolve(): case for case in self.site.cases()} if self.site else {}
        mined = self._latest_mining()
        items = {
            path: Item(case, mined=found.regions)
            for path, case in listed.items()
            if (found := mined.of(case)) and found.regions
        }
        for name, row in results.predictions.items() if results else ():
            if results and (row.files or row.status != "ok"):  # a patch has nothing to show
                path, source = Path(name).resolve(), results.sources.get(name)
                case = listed.get(path) or Case(Path(name), row.patient or "")
                case = replace(case, mpp=row.mpp or case.mpp)
                regions = items[path].mined if path in items else ()
                items[path] = Item(case, row, source.content if source else None, regions)
        return State(results, other, {item.key: item for item in items.values()})

    def _latest_mining(self) -> HardNegatives:
        files = self.site.mined_folder.glob("*.json") if self.site else ()
        newest = max(files, key=lambda file: file.stat().st_mtime_ns, default=None)
        return HardNegatives.load(newest) if newest else HardNegatives()


def _results_in(folder: Path) -> Results:
    if results := recorded_results(folder):
        return results
    raise StateError(f"{folder} has no {RECORD_FILE}. Name a folder that `client predict` wrote.")
