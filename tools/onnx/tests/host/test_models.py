# SPDX-License-Identifier: MIT
"""Runs published models wholly on the device, against the CPU provider."""

from collections.abc import Callable

import models
import numpy as np
import onnxruntime as ort
import pytest
import support
from tokenizers import Tokenizer


def test_minilm_at_any_batch_and_length() -> None:
    device, cpu = support.on_device(models.path("minilm")), support.on_cpu(models.path("minilm"))
    for batch, length in [(1, 1), (1, 128), (3, 17), (2, 65), (1, 512), (3, 17)]:
        feeds = support.tokens(batch, length)
        support.assert_same(device.run(None, feeds)[0], cpu.run(None, feeds)[0], 0, 1e-4)


def test_quantized_minilm() -> None:
    """Each rounding to 8 bits magnifies the last bit of a float, so no two providers agree closely.

    The device must be as near to the CPU as the CPU is to the model that is not quantized.
    """
    path, feeds = models.path("minilm-quantized"), support.tokens(2, 40)
    sessions = [
        support.on_device(path),
        support.on_cpu(path),
        support.on_cpu(models.path("minilm")),
    ]
    device, cpu, exact = (session.run(None, feeds)[0] for session in sessions)
    loss = np.linalg.norm(cpu - exact)
    assert np.linalg.norm(device - cpu) < loss
    assert np.linalg.norm(device - exact) < 1.1 * loss


def test_minilm_in_fp16() -> None:
    path, feeds = models.path("minilm-fp16"), support.tokens(2, 40)
    device, cpu = (it(path).run(None, feeds)[0] for it in (support.on_device, support.on_cpu))
    support.assert_same(device, cpu, 0, 0.01)


def noise(*shape: int) -> support.Array:
    """A seeded stand-in for an image or a spectrogram."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def large(name: str, feeds: support.Feeds) -> object:
    """A model that only `-m large` runs."""
    return pytest.param(name, feeds, id=name, marks=pytest.mark.large)


@pytest.mark.parametrize(
    ("name", "feeds"),
    [
        pytest.param("resnet18", {"image": noise(2, 3, 97, 128)}, id="resnet18"),
        pytest.param("mobilenet", {"image": noise(1, 3, 224, 224)}, id="mobilenet"),
        large("resnet50", {"image": noise(1, 3, 224, 224)}),
        large("vit", {"image": noise(2, 3, 224, 224)}),
        large("whisper-encoder", {"features": noise(1, 80, 3000)}),
        large("distilbert", dict(list(support.tokens(2, 70).items())[:2])),
    ],
)
def test_model(name: str, feeds: support.Feeds) -> None:
    (actual,) = support.on_device(models.path(name)).run(None, feeds)
    (expected,) = support.on_cpu(models.path(name)).run(None, feeds)
    support.assert_same(actual, expected, 1e-4, 1e-4 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("name", "feeds"),
    [("minilm-quantized", support.tokens(1, 100)), ("resnet18", {"image": noise(1, 3, 224, 224)})],
    ids=["minilm-quantized", "resnet18"],
)
def test_any_number_of_engines_gives_the_same_bits(name: str, feeds: support.Feeds) -> None:
    (expected,) = support.on_device(models.path(name)).run(None, feeds)
    for engines in ["2", "5"]:
        session = support.on_device(models.path(name), engines=engines)
        # The second run finds other values in its working memory.
        session.run(None, {key: np.flip(array).copy() for key, array in feeds.items()})
        np.testing.assert_array_equal(session.run(None, feeds)[0], expected)


def decoder(session: ort.InferenceSession, place: str) -> Callable[[list[int]], support.Array]:
    """Gives the logits after more tokens, with the key-value cache bound to `place`'s memory."""
    names = [output.name for output in session.get_outputs()[1:]]
    cache = [ort.OrtValue.ortvalue_from_numpy(np.zeros((1, 12, 0, 64), np.float32)) for _ in names]

    def step(new: list[int]) -> support.Array:
        binding = session.io_binding()
        binding.bind_cpu_input("input_ids", np.array([new]))
        binding.bind_output("logits")
        for name, value in zip(names, cache, strict=True):
            binding.bind_ortvalue_input(name.replace("present", "past"), value)
            binding.bind_output(name, place)
        session.run_with_iobinding(binding)
        logits, *cache[:] = binding.get_outputs()
        assert {value.device_name() for value in cache} == {place}
        return np.array(logits.numpy())

    return step


@pytest.mark.large
def test_distilgpt2_generates_with_its_cache_on_the_device() -> None:
    vocabulary = models.download("distilbert/distilgpt2", "tokenizer.json")
    tokenizer = Tokenizer.from_file(vocabulary).compile()
    new, path = tokenizer.encode("The Linux kernel is").ids, models.path("distilgpt2")
    device, cpu = decoder(support.on_device(path), "npu"), decoder(support.on_cpu(path), "cpu")
    text = list(new)
    # Both follow the device's choices, since rounding may decide between two tokens.
    for _ in range(20):
        logits = device(new)
        support.assert_same(logits, cpu(new), 1e-5, 1e-3)
        new = [int(logits.argmax())]
        text += new
    print(tokenizer.decode(text))
