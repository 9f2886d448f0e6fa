"""`client inspect`: how one image or file of outlines is understood."""

from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from fedpath.codes import Code
from fedpath.errors import OutlineError, StateError
from fedpath.files import write_atomic
from fedpath.imaging.geometry import polygons
from fedpath.imaging.patch import is_patch, read_pixels
from fedpath.imaging.readers.choice import open_reader
from fedpath.imaging.slide import MAX_MPP, MIN_MPP
from fedpath.mammography.reading import read_mammogram
from fedpath.mammography.tags import is_mammogram
from fedpath.outlines.asap import asap_xml
from fedpath.outlines.groups import Groups
from fedpath.outlines.qupath import qupath_geojson
from fedpath.outlines.reading import read_outlines
from fedpath.outlines.shapes import NamedArea
from fedpath.terminal import print_table
from fedpath_client.checking.cases import Scrutiny, examine
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.exams import View
from fedpath_client.cohort.problem import Problem
from fedpath_client.cohort.scanning import stem_of

_PICTURE_PX = 1200


@dataclass
class Inspection:
    facts: dict[str, object] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    bounds_origin: tuple[float, float] = (0, 0)

    @property
    def faulty(self) -> bool:
        return any(not problem.is_warning for problem in self.problems)

    def as_json(self) -> dict[str, object]:
        problems, warnings = (
            [p.model_dump(mode="json") for p in self.problems if p.is_warning == warning]
            for warning in (False, True)
        )
        return {**self.facts, "problems": problems, "warnings": warnings}

    def print(self) -> None:
        for name, fact in self.facts.items():
            if isinstance(fact, dict):
                rows = [
                    (
                        group,
                        about["meaning"] or "unknown",
                        about["outlines"],
                        f"{about['area_px']:.0f}",
                    )
                    for group, about in fact.items()
                ]
                print_table(("group", "meaning", "outlines", "area in px"), rows)
            else:
                print(f"{name}: {'unknown' if fact is None else fact}")
        for problem in self.problems:
            print(f"{'Warning' if problem.is_warning else 'Problem'}: {problem}")

    def add(self, *problems: Problem) -> None:
        self.problems = list(dict.fromkeys([*self.problems, *problems]))

    def image(self, case: Case, deep: bool, out: Path) -> None:
        if is_mammogram(case.path):
            self._mammogram(case)
        elif case.annotation is None and is_patch(case.path, None, case.mpp):
            height, width, _ = read_pixels(case.path)[0].shape
            self.facts.update(kind="patch", width=width, height=height, mpp=case.mpp)
            return
        else:
            self._slide(case)
        examined = examine(case, Scrutiny(deep=deep, picture_px=_PICTURE_PX))
        self.problems += examined.problems
        if examined.picture is not None:
            out.mkdir(parents=True, exist_ok=True)
            picture = out / f"{stem_of(case.path)}.check.png"
            Image.fromarray(examined.picture).save(picture)
            self.facts["picture"] = str(picture)

    def _mammogram(self, case: Case) -> None:
        image, view = read_mammogram(case.path), View.of(case)
        self.facts.update(
            kind="mammogram",
            format=image.format,
            width=image.pixels.shape[1],
            height=image.pixels.shape[0],
            inverted=image.inverted,
            mm_per_px=image.mm_per_px,
            laterality=view.laterality or None,
            view=view.view or None,
        )

    def _slide(self, case: Case) -> None:
        reader = open_reader(case.path)
        reader.close()
        header = reader.header
        stated = sum(header.mpp) / 2 if header.mpp else 0
        self.bounds_origin = header.bounds_origin
        self.facts.update(
            kind="slide",
            format=header.format,
            width=header.width,
            height=header.height,
            mpp=case.mpp or (stated if MIN_MPP <= stated <= MAX_MPP else None),
            downsamples=[round(downsample, 4) for downsample in header.downsamples],
            bounds_origin=list(header.bounds_origin),
            colour_profile=header.icc_profile is not None,
        )

    def outlines(self, path: Path, groups: Groups, export: Path | None) -> None:
        outlines = read_outlines(path)
        self.facts.setdefault("kind", "outlines")
        self.facts["outline_format"] = outlines.format
        self.facts["groups"] = {
            name: {
                "meaning": groups.meaning(name),
                "outlines": len(polygons(area)),
                "area_px": area.area,
            }
            for name, area in outlines.areas.items()
        }
        found = [Problem(code=Code.SHAPE_SKIPPED, message=w) for w in outlines.warnings(groups)]
        try:
            tumour = outlines.tumour(groups, self.bounds_origin)
        except OutlineError as error:
            self.facts["tumor_area_px"] = None
            found.append(Problem.of(error))
        else:
            self.facts["tumor_area_px"] = tumour.area
            if export:
                self._export([("Tumor", part) for part in polygons(tumour)], export)
        self.add(*found)

    def _export(self, areas: list[NamedArea], path: Path) -> None:
        if path.exists() or path.suffix.lower() not in (".xml", ".geojson"):
            raise StateError(f"--export {path} must be a new file ending in .xml or .geojson.")
        as_asap = path.suffix.lower() == ".xml"
        write_atomic(
            path, asap_xml(areas) if as_asap else qupath_geojson(areas, self.bounds_origin)
        )
        self.facts["exported"] = str(path)
