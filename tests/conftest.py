import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import fedpath  # noqa: F401 (switches telemetry off before a test imports a library)
from fedpath_server.demo.hospitals import TRAINING_STAINS, write_hospital

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The long ones first, so that the short ones even out the workers."""
    items.sort(key=lambda item: not item.get_closest_marker("federation"))


@pytest.fixture(scope="session")
def data():
    """Public slides, outlines and patches, which do not ship with the project."""
    folder = os.environ.get("FEDPATH_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FEDPATH_TEST_DATA does not name a folder")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def hospital(tmp_path_factory):
    """Drawn slides, the odd-numbered ones positive. Copy it before changing anything."""
    folder = tmp_path_factory.mktemp("drawn") / "north"
    splits = ["train"] * 6 + ["val"] * 2 + ["test"] * 4
    write_hospital(folder, TRAINING_STAINS["north"], splits, np.random.default_rng(0))
    return folder
