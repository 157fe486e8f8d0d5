# SPDX-License-Identifier: MIT
"""Writes ONNX graphs as Python expressions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import Array

# A value's name, a constant, or None for an optional input that is left out.
Operand = str | Array | np.generic | float | list[int] | None


class Graph:
    """A graph in the making. `graph.op("Add", x, 1.0)` adds a node and names its output."""

    def __init__(self, opset: int = 21) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.constants: list[onnx.TensorProto] = []

    def input(self, name: str, dtype: Any, shape: Sequence[int | str | None]) -> str:
        """Adds an input."""
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def value(self, operand: Operand) -> str:
        """The name of an operand. A Python float is a float32."""
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand, np.float32 if type(operand) is float else None)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def ops(self, operator: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs. The operator's name may start with its domain."""
        domain, _, operator = operator.rpartition(".")
        name = f"{operator.lower()}{len(self.nodes)}"
        outputs = [f"{name}_{index}" for index in range(count)]
        inputs = [self.value(operand) for operand in operands]
        while inputs and not inputs[-1]:
            inputs.pop()
        node = helper.make_node(operator, inputs, outputs, name, domain=domain, **attributes)
        self.nodes.append(node)
        return outputs

    def op(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Adds a node with one output."""
        return self.ops(operator, 1, *operands, **attributes)[0]

    def model(self, **outputs: str) -> bytes:
        """The model that gives these values, under these names. Their types are inferred."""
        ends = [helper.make_node("Identity", [value], [name]) for name, value in outputs.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes + ends, "graph", self.inputs, results, self.constants)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return bytes(model.SerializeToString())
