"""The manual names every command, setting and code, and its links lead somewhere."""

import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from fedpath.codes import Code
from fedpath.messages.listing import field_table
from fedpath.messages.replies import ADVICE, Reason
from fedpath.plan.loading import load_plan, preset_names
from fedpath.plan.recipe import Clahe, Normalisation
from fedpath_client.cli import app as client
from fedpath_client.settings import Settings
from fedpath_server.cli import app as server
from fedpath_server.hub.state import HubSettings

ROOT = Path(__file__).parents[1]


def keys(record):
    for name, value in record:
        yield name
        if isinstance(value, BaseModel):
            yield from keys(value)


def commands(program, app):
    return [
        f"{program} {command.name or command.callback.__name__}"
        for command in app.registered_commands
    ]


PLAN_KEYS = [*keys(load_plan("demo")), *Clahe.model_fields, *Normalisation.model_fields]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("plans", [*PLAN_KEYS, *preset_names()]),
        ("hospital", [*commands("client", client), *Settings.model_fields.keys() - {"format"}]),
        (
            "coordinator",
            [*commands("server", server), *HubSettings.model_fields.keys() - {"format"}],
        ),
        ("coordinator", list(Reason)),
        ("checking", list(Code)),
    ],
)
def test_everything_is_documented(page, names):
    text = (ROOT / f"docs/{page}.md").read_text()
    assert [name for name in names if not re.search(rf"(`|## ){name}\b", text)] == []


def test_every_refusal_has_advice():
    assert set(ADVICE) == set(Reason)


def test_the_security_page_lists_the_fields_that_messages_have():
    """To renew its table: python -m fedpath.messages.listing"""
    assert f"\n\n{field_table()}\n\n" in (ROOT / "docs/security.md").read_text()


def test_links():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            text = (page.parent / file if file else page).read_bytes().lower()
            assert not anchor or f"# {anchor.replace('-', ' ')}\n".encode() in text, (page, anchor)
