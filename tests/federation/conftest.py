import pytest

from helpers import PLAN
from rig import Terminals


@pytest.fixture(scope="module")
def terminals(tmp_path_factory):
    with Terminals(tmp_path_factory.mktemp("federation")) as terminals:
        (terminals.folder / "plan.toml").write_text(PLAN)
        yield terminals
