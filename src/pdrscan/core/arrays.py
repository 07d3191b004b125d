"""Array type aliases, with dtype and shape."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type RgbImage = NDArray[np.uint8]  # (height, width, 3)
type MaskImage = NDArray[np.uint8]  # (height, width); 0 or 255, and 127 where a label is ignored
type ProbabilityMap = NDArray[np.float32]  # ([channels,] height / stride, width / stride)
type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
type StringArray = NDArray[np.str_]
type NumericArray = NDArray[np.number[Any] | np.bool_]
