# SPDX-License-Identifier: MIT
"""Runs the node cases of the `onnx` package. A case may be refused, but never answered wrongly."""

import collections
import warnings
from typing import Any

import numpy as np
import onnx
import support
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase as Case

# The newest opset that ONNX Runtime loads.
OPSET = 28


def array(value: Any) -> support.Array:
    """A case's input or output."""
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)


def runs_on_device(case: Case) -> bool:
    """Whether the device takes all of the case. If it does, this checks the results."""
    assert case.model and case.data_sets
    names = [value.name for value in case.model.graph.input]
    newer = [opset for opset in case.model.opset_import if opset.version > OPSET]
    for opset in newer:
        opset.version = OPSET
    model = case.model.SerializeToString()
    try:
        session = support.on_device(model)
        if newer:
            # Such a case counts only if it means the same in the older opset.
            inputs, outputs = case.data_sets[0]
            feeds = dict(zip(names, map(array, inputs), strict=True))
            first = support.run(support.on_cpu(model), feeds)[0]
            support.assert_same(first, array(outputs[0]), 1e-2, 1e-3)
    except Exception as error:
        # Any other error is ONNX Runtime's: it cannot load the model, or a node needs the CPU.
        if "vnpu: " in str(error):
            raise
        return False
    if not any(on_device for on_device, _ in support.placement(session)):
        return False
    for inputs, outputs in case.data_sets:
        feeds = dict(zip(names, map(array, inputs), strict=True))
        for actual, expected in zip(support.run(session, feeds), outputs, strict=True):
            # ONNX names no generator, so only the type and shape of random numbers can be compared.
            tolerance = 1 if "bernoulli" in case.name else case.atol
            support.assert_same(actual, array(expected), case.rtol, tolerance)
    return True


def test_node_cases() -> None:
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    passed: collections.Counter[bool] = collections.Counter()
    wrong = []
    for case in cases:
        assert case.model
        unchanged = all(opset.version <= OPSET for opset in case.model.opset_import)
        try:
            passed[unchanged] += runs_on_device(case)
        except Exception as error:
            wrong.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    print(f"of {len(cases)} cases {passed[True]} pass, and {passed[False]} more as opset {OPSET}")
    assert not wrong, "\n".join(wrong)
    assert passed[True] >= 1420
