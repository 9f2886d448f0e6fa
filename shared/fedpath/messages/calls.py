"""A site's calls to the gateway: their paths, their bodies, and the proof that each one carries."""

import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version

from pydantic import Field

from fedpath.codes import Stage
from fedpath.errors import MessageError
from fedpath.messages.signing import PrivateKey, Signed, parse, public_pem
from fedpath.plan.schema import ModelName
from fedpath.records import Record, Sha256

PROTOCOL = 2
"""Raised whenever a message or a call changes, since neither side takes an unknown field."""

ENROL_PATH = "/fedpath/v1/enrol"
CLOCK_PATH = "/fedpath/v1/clock"
PROGRESS_PATH = "/fedpath/v1/progress"
FETCH_PATH = "/fedpath/v1/fetch"
SEND_PATH = "/fedpath/v1/send"
CHAMPION_PATH = "/fedpath/v1/champion"
WEIGHTS_PATH = "/fedpath/v1/weights"
WITHDRAW_PATH = "/fedpath/v1/withdraw"

KEY_HEADER, PROOF_HEADER = "fedpath-key", "fedpath-proof"
PROTOCOL_HEADER, VERSION_HEADER = "fedpath-protocol", "fedpath-version"
PIECE_BYTES = 16 << 20
"""Weights are sent in pieces of at most this."""
MAX_CLOCK_DIFFERENCE_SECONDS = 300


class Call(Record):
    """Signed anew for each call, Flower's too, so that whoever copies one cannot use it."""

    target: str
    """The path and the query."""
    body_sha256: Sha256
    at: float
    nonce: str = Field(pattern=r"^[0-9a-f]{32}$")


class Clock(Record):
    now: float
    """Seconds since the epoch."""


class Progress(Record):
    job_sha256: Sha256
    stage: Stage
    percent: int | None = Field(None, ge=0, le=100)

    def __str__(self) -> str:
        return self.stage if self.percent is None else f"{self.stage}, {self.percent}%"


class Wanted(Record):
    """The answer to `Progress`."""

    wanted: bool


class Received(Record):
    """The answer to a piece of weights: where the next one must start."""

    size: int = Field(ge=0)


class PullRequest(Record):
    name: ModelName | None


class Withdrawal(Record):
    """The hub's signed receipt."""

    site: str
    models: tuple[str, ...]
    """Those that the site trained, or whose ancestors it did."""


@cache
def versions() -> dict[str, str]:
    return {PROTOCOL_HEADER: str(PROTOCOL), VERSION_HEADER: version("fedpath")}


def proof(key: PrivateKey, target: str, body_sha256: str) -> dict[str, str]:
    call = Call(target=target, body_sha256=body_sha256, at=time.time(), nonce=secrets.token_hex(16))
    texts = {KEY_HEADER: public_pem(key), PROOF_HEADER: Signed.seal(call, key).model_dump_json()}
    return {name: b64encode(text.encode()).decode() for name, text in texts.items()}


def named_key(headers: Mapping[str, str]) -> str:
    return _decoded(headers, KEY_HEADER)


def proven_call(headers: Mapping[str, str], target: str) -> Call:
    call = parse(Signed, _decoded(headers, PROOF_HEADER)).open(Call, named_key(headers))
    if call.target != target:
        raise MessageError("the call is signed for another path")
    if abs(time.time() - call.at) > MAX_CLOCK_DIFFERENCE_SECONDS:
        raise MessageError("this site's clock is over 5 minutes from the hub's; set it")
    return call


def _decoded(headers: Mapping[str, str], name: str) -> str:
    try:
        return b64decode(headers.get(name, "")).decode()
    except ValueError:
        return ""
