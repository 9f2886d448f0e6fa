"""Names for the arrays that cross module boundaries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.integer[Any]]
"""Height x width x RGB, or height x width when grey."""

Mask = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]

Points = NDArray[np.floating[Any]]
"""Rows of x, y in level-0 pixels."""
