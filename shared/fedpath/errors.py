"""Errors that a user can act on. Each message names the item, the value and the fix."""


class FedpathError(Exception):
    """Printed as a plain message by both commands, without a traceback."""


class PlanError(FedpathError):
    """A plan cannot be run as written."""


class ManifestError(FedpathError):
    """A manifest, or a file of detections, cannot be understood."""


class CaseError(FedpathError):
    """One case cannot be used. It is set aside and reported, and the others go on."""


class ImageError(CaseError):
    """A slide or a patch cannot be read."""


class OutlineError(CaseError):
    """A slide's outlines cannot be read, or contradict the slide."""


class CohortError(FedpathError):
    """A site's cases cannot serve for what was asked."""


class BundleError(FedpathError):
    """A bundle or a set of weights is damaged or does not fit."""


class StateError(FedpathError):
    """A site's or a hub's folder is missing, damaged or in use."""


class FederationError(FedpathError):
    """The other side cannot be reached, or refused."""


class MessageError(FederationError):
    """A message is not what it claims to be."""
