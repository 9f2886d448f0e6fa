"""What each group of outlines means: the usual names, and a site's own in `groups.toml`."""

from pathlib import Path
from typing import Literal

from fedpath.errors import ManifestError
from fedpath.records import Stored, read_toml

GROUPS_FILE = "groups.toml"
Meaning = Literal["tumour", "exclusion", "ignore"]
_MEANINGS: tuple[Meaning, ...] = ("tumour", "exclusion", "ignore")
_USUAL: dict[str, Meaning] = {
    **dict.fromkeys(("_0", "_1", "tumor", "tumour", "metastases", "metastasis"), "tumour"),
    **dict.fromkeys(("_2", "exclusion", "normal", "negative"), "exclusion"),
}


def _key(name: str) -> str:
    return name.strip().casefold()


class Groups(Stored):
    tumour: tuple[str, ...] = ()
    exclusion: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    def meanings(self, name: str) -> list[Meaning]:
        return [each for each in _MEANINGS if _key(name) in map(_key, getattr(self, each))]

    def meaning(self, name: str) -> Meaning | None:
        return next(iter(self.meanings(name)), _USUAL.get(_key(name)))


def read_groups(folder: Path) -> Groups:
    path = folder / GROUPS_FILE
    groups = read_toml(Groups, path, ManifestError) if path.exists() else Groups()
    for name in (*groups.tumour, *groups.exclusion):
        if len(meanings := groups.meanings(name)) > 1:
            raise ManifestError(f"{path} lists {name!r} as {' and '.join(meanings)}. Keep one.")
    return groups
