# SPDX-License-Identifier: MIT
"""Compiled models: `ep.context_enable` and `ModelCompiler`."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import support
from graphs import Graph
from onnxruntime.capi import onnxruntime_pybind11_state as native
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph

STORED = Path(__file__).parent / "stored/context-1.bin"
FEEDS = {"x": np.array([[1, -2, 3]], np.float32), "z": np.array([10, 20], np.float32)}
EXPECTED = [[[6, 10]], [[4, 10]]]


def original(folder):
    g = Graph()
    z, x = g.input("z", np.float32, [2]), g.input("x", np.float32, ["n", 3])
    product = g.op("MatMul", x, np.arange(6, dtype=np.float32).reshape(3, 2))
    y = g.op("Clip", g.op("LeakyRelu", product, alpha=0.5), None, 6.0)
    y = g.op(
        "Concat", g.op("Slice", y, [0], [1], [1]), g.op("Slice", product, [1], [2], [1]), axis=1
    )
    (folder / "model.onnx").write_bytes(g.model(y=y, difference=g.op("Sub", z, y)))
    return folder / "model.onnx"


def options(**entries):
    settings = ort.SessionOptions()
    settings.add_provider_for_devices(support.devices()[:1], {})
    for key, value in entries.items():
        settings.add_session_config_entry(f"ep.context_{key}", str(value))
    return settings


def results(model, **entries):
    session = ort.InferenceSession(model, options(**entries), enable_fallback=False)
    return [it.tolist() for it in session.run(None, FEEDS)]


def compiled(folder, embed):
    compiler = ort.ModelCompiler(options(), original(folder), embed_compiled_data_into_model=embed)
    compiler.compile_to_file(str(folder / "out.onnx"))
    (folder / "model.onnx").unlink()
    return folder / "out.onnx"


@pytest.mark.parametrize("embed", [False, True])
@pytest.mark.parametrize(("refused", "contexts"), [("", 1), ("Clip", 2)])
def test_a_compiled_model_runs_from_another_folder(tmp_path, monkeypatch, embed, refused, contexts):
    monkeypatch.setenv("VNPU_REFUSE", refused)
    (tmp_path / "a").mkdir()
    compiled(tmp_path / "a", embed)
    path = (tmp_path / "a").rename(tmp_path / "b") / "out.onnx"
    assert [it.op_type for it in onnx.load(path).graph.node].count("EPContext") == contexts
    assert len(list(path.parent.glob("out_vnpu_*.bin"))) == (0 if embed else contexts)
    assert results(path) == results(path.read_bytes(), file_path=path) == EXPECTED


def test_a_session_can_save_its_context(tmp_path):
    assert results(original(tmp_path), enable=1) == EXPECTED
    assert results(tmp_path / "model_ctx.onnx") == EXPECTED
    buffer = ort.ModelCompiler(options(), original(tmp_path).read_bytes()).compile_to_bytes()
    assert results(buffer) == EXPECTED


def test_the_inputs_of_a_compiled_node_may_be_optimised_afterwards(monkeypatch):
    monkeypatch.setenv("VNPU_REFUSE", "Neg")
    g = Graph()
    z, x = g.input("z", np.float32, [2]), g.input("x", np.float32, ["n", 3])
    twice = g.op("Add", g.op("Neg", z), g.op("Neg", z))
    model = g.model(y=g.op("Add", twice, g.op("Neg", np.array([1, 2], np.float32))), same=x)
    buffer = ort.ModelCompiler(options(), model).compile_to_bytes()
    assert results(buffer)[0] == [-21, -42]


def test_what_was_stored_still_runs():
    """The file came from `compiled`, without `embed`. Never write it anew."""
    g = Graph()
    inputs = g.input("x", np.float32, ["n", 3]), g.input("z", np.float32, [2])
    attributes = {"source": support.PROVIDER, "ep_cache_context": STORED.read_bytes()}
    y, difference = g.ops("com.microsoft.EPContext", 2, *inputs, **attributes)
    model = onnx.load_from_string(g.model(y=y, difference=difference))
    for name in (y, difference):
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, 1, None))
    assert results(model.SerializeToString()) == EXPECTED


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda it: b"", "is damaged"),
        (lambda it: it[:-1], "is damaged"),
        (lambda it: it[:-1] + bytes([it[-1] ^ 1]), "is damaged"),
        (lambda it: it[:8] + b"\2" + it[9:], "has format 2, and this plug-in reads 1"),
    ],
)
def test_a_bad_context_is_refused(tmp_path, change, message):
    path, context = compiled(tmp_path, False), tmp_path / "out_vnpu_0.bin"
    context.write_bytes(change(context.read_bytes()))
    with pytest.raises(InvalidGraph, match=message):
        results(path)


def test_a_context_that_cannot_be_found_is_refused(tmp_path):
    path = compiled(tmp_path, False)
    with pytest.raises(InvalidGraph, match=r"set ep\.context_file_path"):
        results(path.read_bytes())
    model = onnx.load(path)
    (content,) = (it for it in model.graph.node[0].attribute if it.name == "ep_cache_context")
    for name, message in [(b"gone.bin", "cannot read"), (b"../out_vnpu_0.bin", "outside")]:
        content.s = name
        onnx.save(model, path)
        with pytest.raises(InvalidGraph, match=message):
            results(path)


def test_a_context_for_another_chip_is_refused(tmp_path, monkeypatch):
    path, verdicts = compiled(tmp_path, True), native.OrtCompiledModelCompatibility
    (info,) = (it.value for it in onnx.load(path).metadata_props if support.PROVIDER in it.key)

    def verdict():
        return native.get_model_compatibility_for_ep_devices(support.devices()[:1], info)

    assert verdict() == verdicts.EP_SUPPORTED_OPTIMAL
    monkeypatch.setenv("VNPU_MODEL_CHIP", "precision=f16")
    assert verdict() == verdicts.EP_UNSUPPORTED
    with pytest.raises(InvalidGraph, match="is for another chip"):
        results(path)
