# SPDX-License-Identifier: MIT
"""Does on the host what the tests in guest/ cannot: it downloads, and runs the CPU provider."""

import models
import numpy as np
import onnx.parser
import support
from graphs import Graph

SHAPES = [(1, 128), (3, 17), (1, 1), (2, 65)]

BRANCHES = """
<ir_version: 10, opset_import: ["" : 21]>
branches (float[2, 64] x, bool condition) => (float[2, 64] y) {
    y = If (condition) <
        then_branch = same () => (float[2, 64] a) { a = Abs (x) },
        else_branch = negated () => (float[2, 64] b) { b = Neg (x) }>
}
"""


def decoder() -> bytes:
    """One step of attention, with a cache that comes in as `past` and goes out as `present`."""
    graph = Graph()
    x = graph.input("x", np.float32, [1, 64])
    present = graph.op("Concat", graph.input("past", np.float32, ["rows", 64]), x, axis=0)
    weights = graph.op("Softmax", graph.op("MatMul", x, graph.op("Transpose", present)))
    return graph.model(y=graph.op("MatMul", weights, present), present=present)


def main() -> None:
    """Leaves MiniLM and its expected results in `support.PREPARED`."""
    support.PREPARED.mkdir(parents=True, exist_ok=True)
    link = support.PREPARED / "minilm"
    link.unlink(missing_ok=True)
    link.symlink_to(models.download(models.MINILM, "tokenizer.json").parent)
    support.register(support.MODEL_PLUGIN)
    for name, load in [("cpu", support.on_cpu), ("model", support.on_device)]:
        session = load(models.path("minilm"))
        results = [session.run(None, support.tokens(*shape))[0] for shape in SHAPES]
        np.savez(support.PREPARED / f"{name}.npz", *results)
    (bits,) = support.on_device(models.path("minilm-quantized")).run(None, support.tokens(2, 40))
    np.save(support.PREPARED / "quantized.npy", bits)
    graph = Graph()
    x = graph.input("x", np.float32, ["rows", 64])
    layer = graph.model(y=graph.op("MatMul", x, 2 * np.eye(64, dtype=np.float32)))
    (support.PREPARED / "double.onnx").write_bytes(layer)
    (support.PREPARED / "decoder.onnx").write_bytes(decoder())
    onnx.save(onnx.parser.parse_model(BRANCHES), support.PREPARED / "branches.onnx")
    needs_cpu = graph.model(y=graph.op("Det", graph.op("Relu", x)))
    (support.PREPARED / "determinant.onnx").write_bytes(needs_cpu)


if __name__ == "__main__":
    main()
