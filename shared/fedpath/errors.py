"""Errors that a user can act on. Each message names the item, the value and the fix."""

from fedpath.codes import Code


class FedpathError(Exception):
    """Printed as a plain message by both commands, without a traceback."""


class CodedError(FedpathError):
    """One that `client check` reports under a documented code; each kind has a usual one."""

    code: Code

    def __init__(self, message: str, code: Code | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class PlanError(FedpathError):
    """A plan cannot be run as written."""


class ManifestError(CodedError):
    """A manifest cannot be understood."""

    code = Code.MANIFEST_UNREADABLE


class CaseError(CodedError):
    """One case cannot be used. It is set aside and reported, and the others go on."""


class ImageError(CaseError):
    """An image cannot be read."""

    code = Code.IMAGE_UNREADABLE


class OutlineError(CaseError):
    """A slide's outlines cannot be read, or contradict the slide."""

    code = Code.OUTLINES_UNREADABLE


class DetectionsError(CaseError):
    """Another system's detections for a slide cannot be read."""

    code = Code.DETECTIONS_UNREADABLE


class CohortError(FedpathError):
    """A site's cases cannot serve for what was asked."""


class BundleError(FedpathError):
    """A bundle or a set of weights is damaged or does not fit."""


class StateError(FedpathError):
    """A site's or a hub's folder is missing, damaged or in use."""


class StoppedError(FedpathError):
    """Another command asked this one to end."""


class DiskFullError(StateError):
    """What was there before is intact."""


class FederationError(CodedError):
    """The other side cannot be reached, or refused."""

    code = Code.HUB_UNREACHABLE


class RoundError(FederationError):
    """Too few sites gave an update that could be used."""


class MessageError(FederationError):
    """A message is not what it claims to be."""


class ShutOutError(FederationError):
    """The hub will not hear this site, however often it tries."""
