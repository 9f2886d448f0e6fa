"""A model's weights as a frozen and a trained part, so that the frozen one travels only once."""

import safetensors.numpy
from safetensors import SafetensorError

from fedpath.bundle import Model
from fedpath.errors import BundleError


def split_weights(model: Model) -> tuple[bytes | None, bytes]:
    """The frozen part, if there is one, and the rest."""
    if not (model.spec.trained or model.spec.tissue_model):
        return None, model.weights
    trained = safetensors.numpy.load(model.weights)
    frozen = {name: trained.pop(name) for name in list(trained) if model.spec.is_frozen(name)}
    return safetensors.numpy.save(frozen), safetensors.numpy.save(trained)


def join_weights(frozen: bytes | None, trained: bytes) -> bytes:
    if frozen is None:
        return trained
    try:
        tensors = safetensors.numpy.load(trained) | safetensors.numpy.load(frozen)
    except SafetensorError as cause:
        raise BundleError(f"The weights are not a safetensors file ({cause}).") from None
    return safetensors.numpy.save(tensors)
