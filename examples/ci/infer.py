# SPDX-License-Identifier: MIT
"""A project's own program, for `vnpu sweep -- python infer.py`."""

import numpy as np
import vnpu

(square,) = vnpu.session("square.onnx").run(None, {"x": np.array([[1, 2], [3, 4]], np.float32)})
print(square.tolist())
