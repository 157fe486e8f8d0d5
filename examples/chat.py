# SPDX-License-Identifier: MIT
"""Answers a prompt with a language model on a vnpu device."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools/python"))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
import vnpu
from numpy.typing import NDArray

FILES = ["model.onnx", "tokenizer.json"]
END = "<|im_end|>"
TEMPLATE = (
    f"<|im_start|>system\nYou are a helpful assistant.{END}\n"
    f"<|im_start|>user\n{{}}{END}\n<|im_start|>assistant\n"
)


class Decoder:
    """One sequence of a model, whose keys and values stay in the memory of its provider."""

    def __init__(self, session: ort.InferenceSession, folder: Path) -> None:
        self.session, self.length = session, 0
        self.memory = "npu" if vnpu.PROVIDER in session.get_providers() else "cpu"
        self.inputs = {it.name: it.shape for it in session.get_inputs()}
        _, heads, _, features = self.inputs["past_key_values.0.key"]
        if isinstance(features, str):
            config = json.loads((folder / "genai_config.json").read_bytes())
            features = config["model"]["decoder"]["head_size"]
        empty = ort.OrtValue.ortvalue_from_numpy(np.zeros((1, heads, 0, features), np.float32))
        self.cache = {name: empty for name in self.inputs if name.startswith("past_key_values")}

    def step(self, ids: Sequence[int]) -> NDArray[np.float32]:
        """Appends `ids`, and gives the logits of the token after them."""
        start, self.length = self.length, self.length + len(ids)
        binding = self.session.io_binding()
        for name, values in {
            "input_ids": np.array(ids),
            "attention_mask": np.ones(self.length, np.int64),
            "position_ids": np.arange(start, self.length),
        }.items():
            if name in self.inputs:
                binding.bind_cpu_input(name, values[None])
        binding.bind_output("logits")
        for name, value in self.cache.items():
            binding.bind_ortvalue_input(name, value)
            binding.bind_output(name.replace("past_key_values", "present"), self.memory)
        self.session.run_with_iobinding(binding)
        logits, *cache = binding.get_outputs()
        self.cache = dict(zip(self.cache, cache, strict=True))
        return np.asarray(logits.numpy()[0, -1])

    def generate(self, ids: Sequence[int]) -> Iterator[int]:
        """The likeliest token after `ids`, the likeliest after that, and so on."""
        while True:
            ids = [int(self.step(ids).argmax())]
            yield ids[0]


def answer(folder: Path, prompt: str, most: int) -> None:
    """Prints the answer as it comes, and how quickly it came."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    (end,) = tokenizer.encode(END).ids
    decoder = Decoder(vnpu.session(folder / "model.onnx"), folder)
    tokens = decoder.generate(tokenizer.encode(TEMPLATE.format(prompt)).ids)
    ids, shown, times = [], 0, []
    for token in itertools.islice(itertools.takewhile(end.__ne__, tokens), most):
        ids.append(token)
        times.append(time.perf_counter())
        # A token may end inside a character, which then waits for the next.
        text = tokenizer.decode(ids).rstrip("\N{REPLACEMENT CHARACTER}")
        print(text[shown:], end="", flush=True)
        shown = len(text)
    print(flush=True)
    if len(ids) > 1:
        rate = (len(ids) - 1) / (times[-1] - times[0])
        print(f"{len(ids)} tokens, at {rate:.1f} a second.", file=sys.stderr)


def main() -> None:
    """Answers the prompt on the command line."""
    parser = argparse.ArgumentParser(prog="examples/chat", description=__doc__)
    parser.add_argument("words", nargs="+", metavar="PROMPT")
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument(
        "--model",
        type=Path,
        metavar="FOLDER",
        help="an f32 or 4-bit export of a ChatML model; by default SmolLM2-135M-Instruct",
    )
    parser.add_argument("--prepare", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error("--tokens must be at least 1")
    if not arguments.model:
        export = [str(Path(__file__).resolve().parents[1] / "scripts/build.py"), "model", "smollm2"]
        sys.exit(subprocess.call(export) if arguments.prepare else "give --model")
    if missing := [name for name in FILES if not (arguments.model / name).is_file()]:
        parser.error(f"{arguments.model} lacks {' and '.join(missing)}")
    if arguments.prepare:
        print(arguments.model)
        return
    prompt = os.fsencode(" ".join(arguments.words)).decode(errors="replace")
    answer(arguments.model, prompt, arguments.tokens)


if __name__ == "__main__":
    main()
