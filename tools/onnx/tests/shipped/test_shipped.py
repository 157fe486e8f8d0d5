# SPDX-License-Identifier: MIT
"""Models as their usual tools export them, on a device, beside the CPU provider: `make models`."""

import gc
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import support
import torch
import vnpu

sys.path.insert(0, str(support.CHECKOUT / "examples"))

import libraries
from chat import TEMPLATE, Decoder

EXAMPLES = support.CHECKOUT / "examples"
pytestmark = pytest.mark.usefixtures("vnpu_used")
QUESTION = TEMPLATE.format("What is the capital of France?")
# "The quick brown fox jumps over the lazy dog."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001


@pytest.fixture(autouse=True)
def free_the_sessions():
    yield
    gc.collect()


def folder(name):
    return Path(os.environ[f"VNPU_MODEL_{name}"])


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(float) - expected).max() / np.abs(expected).max()


def question(name):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder(name) / "tokenizer.json"))
    return tokenizer, tokenizer.encode(QUESTION).ids


@pytest.mark.parametrize(
    ("name", "file", "tolerance"),
    [
        ("smollm2", "model.onnx", 1e-4),
        ("smollm2_optimum", "model.onnx", 1e-4),
        ("smollm2_int4", "exact.onnx", 1e-4),
        # Each rounding to 8 bits magnifies the last bit of a float.
        ("smollm2_int4", "model.onnx", 0.1),
    ],
)
def test_smollm2(name, file, tolerance, capfd):
    path, (tokenizer, ids) = folder(name) / file, question(name)
    options = ort.SessionOptions()
    options.log_severity_level = 1
    sessions = vnpu.session(path, options=options), support.on_cpu(path)
    device, cpu = (Decoder(it, folder(name)) for it in sessions)
    answer = []
    for _ in range(24):
        actual, expected = (it.step(answer[-1:] or ids) for it in (device, cpu))
        assert error(actual, expected) < tolerance
        answer.append(int(actual.argmax()))
    # Rounded to 4 bits, so small a model no longer knows.
    assert "Paris" in tokenizer.decode(answer) or name == "smollm2_int4"
    # Those of the prompt and of two steps.
    assert capfd.readouterr().err.count("vnpu has lowered") == 3


@pytest.mark.parametrize(
    ("name", "operator", "tolerance"),
    [
        ("optimised", "SkipLayerNormalization", 1e-5),
        ("multi-head", "SkipLayerNormalization", 1e-5),
        ("fp16", "SkipLayerNormalization", 1e-2),
        ("4-bit", "GatherBlockQuantized", 1e-5),
        ("8-bit", "MatMulNBits", 1e-5),
        ("4-bit-qdq", "DequantizeLinear", 1e-5),
        # Each rounding to 8 bits magnifies the last bit of a float.
        ("int8", "DynamicQuantizeLinear", 0.1),
    ],
)
def test_minilm(name, operator, tolerance):
    path, feeds = folder("minilm") / f"{name}.onnx", support.tokens(2, 40)
    assert operator in {node.op_type for node in onnx.load(path).graph.node}
    expected = support.on_cpu(path, optimize=False).run(None, feeds)[0]
    assert error(vnpu.session(path).run(None, feeds)[0], expected) < tolerance


def speak(open_session, noise):
    """The sentence in Piper's voice."""
    ids = json.loads((folder("voices") / "piper.json").read_bytes())["phoneme_id_map"]
    phonemes = [it for symbol in f"^{PHONEMES}" for it in ids[symbol] + ids["_"]] + ids["$"]
    feeds = {"input": np.array([phonemes]), "input_lengths": np.array([len(phonemes)])}
    feeds["scales"] = np.array([0.667 * noise, 1, 0.8 * noise], np.float32)
    return open_session(folder("voices") / "piper.onnx").run(None, feeds)[0].ravel()


def test_piper_without_its_noise():
    assert error(speak(vnpu.session, 0), speak(support.on_cpu, 0)) < 1e-3


def test_whisper_in_optimum_understands_piper():
    from scipy.signal import resample_poly
    from transformers import WhisperProcessor

    audio = resample_poly(speak(vnpu.session, 1), 16000, 22050)
    whisper = folder("whisper_tiny")
    # These refuse a model that needs the CPU for more than its `If`.
    for name in ("encoder_model", "decoder_model_merged"):
        vnpu.session(whisper / f"{name}.onnx")
    processor, model = (
        WhisperProcessor.from_pretrained(whisper),
        libraries.with_optimum(str(whisper)),
    )
    cpu = type(model).from_pretrained(whisper)
    assert vnpu.PROVIDER in model.encoder.session.get_providers()
    features = torch.tensor(processor(audio, sampling_rate=16000).input_features)
    actual, expected = (it.generate(features, language="en") for it in (model, cpu))
    assert actual.tolist() == expected.tolist()
    assert re.search("quick brown .* lazy", processor.decode(actual[0]))


def test_kokoro_node_by_node():
    """It turns one ulp into half its amplitude, so each node gets the CPU provider's inputs."""
    path, random = folder("voices") / "kokoro.onnx", np.random.default_rng(0)
    feeds = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": 0.1 * random.standard_normal((1, 256), np.float32),
        "speed": np.full(1, 3, np.float32),
    }
    (audio,) = vnpu.session(path).run(None, feeds)
    model = onnx.load(path)
    nodes = list(model.graph.node)
    names = [name for node in nodes for name in node.output if name]
    (last,) = (it.name for it in model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=it) for it in names if it != last)
    cpu = support.on_cpu(model.SerializeToString(), optimize=False)
    values = feeds | dict(zip(names, cpu.run(names, feeds), strict=True))
    assert np.isfinite(audio).all()
    assert audio.shape == values[last].shape

    values |= {it.name: onnx.numpy_helper.to_array(it) for it in model.graph.initializer}
    for first in range(0, len(nodes), 100):
        check_each(nodes[first : first + 100], model, values)


def check_each(nodes, model, values):
    """Runs some nodes of `model`, each on inputs from `values`, and checks their outputs there."""
    wanted = {name: f"given {name}" for node in nodes for name in node.input if name}
    for node in nodes:
        node.input[:] = [wanted.get(name, "") for name in node.input]

    def describe(name):
        element = onnx.helper.np_dtype_to_tensor_dtype(values[name].dtype)
        return onnx.helper.make_tensor_value_info(wanted[name], element, values[name].shape)

    names = [name for node in nodes for name in node.output if name]
    outputs = [onnx.ValueInfoProto(name=it) for it in names]
    graph = onnx.helper.make_graph(nodes, "part", list(map(describe, wanted)), outputs)
    part = onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=10)
    device = vnpu.session(part.SerializeToString(), options=support.one_thread(optimize=False))
    results = device.run(names, {given: values[name] for name, given in wanted.items()})
    random = {it.output[0] for it in nodes if it.op_type.startswith("Random")}
    for name, actual in zip(names, results, strict=True):
        if name not in random:
            expected = values[name].astype(float)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-4 * scale, err_msg=name)


def test_sentence_transformers():
    model = libraries.with_sentence_transformers(str(folder("minilm")))
    cat, kitten, rates = model.encode(["A cat sleeps.", "A kitten naps.", "Interest rates rose."])
    assert model.similarity(cat, kitten) > 0.5 > model.similarity(cat, rates)


def test_genai():
    """In a process of its own, since it loads the plug-in by itself."""
    program = """
import sys, libraries, onnxruntime_genai as og
model = libraries.with_genai(sys.argv[1])
tokenizer, settings = og.Tokenizer(model), og.GeneratorParams(model)
settings.set_search_options(max_length=64)
generator = og.Generator(model, settings)
generator.append_tokens(tokenizer.encode(sys.argv[2]))
for _ in range(6):
    generator.generate_next_token()
print(*generator.get_sequence(0)[-6:])
"""
    search = {"PYTHONPATH": f"{EXAMPLES}:{support.CHECKOUT}/tools/python"}
    command = [sys.executable, "-c", program, folder("smollm2"), QUESTION]
    printed = subprocess.check_output(command, env=os.environ | search)
    cpu = Decoder(support.on_cpu(folder("smollm2") / "model.onnx"), folder("smollm2"))
    expected = itertools.islice(cpu.generate(question("smollm2")[1]), 6)
    assert list(map(int, printed.split())) == list(expected)


def test_the_chat_example():
    command = [os.environ["VNPU_PYTHON"], EXAMPLES / "chat.py", "--model", folder("smollm2")]
    assert b"Paris" in subprocess.check_output([*command, "What is the capital of France?"])
