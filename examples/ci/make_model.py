# SPDX-License-Identifier: MIT
"""Writes square.onnx. Prepare such files outside the guest, where Python is much faster."""

import onnx
import onnx.parser

TEXT = """
    <ir_version: 10, opset_import: ["": 21]>
    square (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }
"""

onnx.save(onnx.parser.parse_model(TEXT), "square.onnx")
