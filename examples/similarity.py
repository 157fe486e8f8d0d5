# SPDX-License-Identifier: MIT
"""Embeds sentences with MiniLM on a vnpu device, and prints how alike each pair is."""

import argparse
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = ["onnx/model.onnx", "tokenizer.json"]
# The length that the model's makers cut sentences to.
MAX_TOKENS = 256
BATCH = 32


def download() -> Path:
    """The model's folder in the Hugging Face cache."""
    # Importing this takes seconds in a guest, which never needs it.
    from huggingface_hub import hf_hub_download

    try:
        paths = [hf_hub_download(REPOSITORY, name) for name in FILES]
    except OSError as error:
        sys.exit(f"cannot download {REPOSITORY}: {error}\nUse --model to name a copy of it.")
    return Path(paths[-1]).parent


def open_session(model: Path) -> ort.InferenceSession:
    """A session that runs wholly on the device, or fails."""
    plugin = subprocess.check_output(["vnpu", "path", "onnxruntime"], text=True).rstrip("\n")
    ort.register_execution_provider_library("vnpu", plugin)
    devices = [d for d in ort.get_ep_devices() if d.ep_name == "VnpuExecutionProvider"]
    if not devices:
        sys.exit("there is no vnpu device; run examples/similarity, which boots a guest with one")
    options = ort.SessionOptions()
    options.add_provider_for_devices(devices[:1], {})
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return ort.InferenceSession(model, options, enable_fallback=False)


def embed(
    session: ort.InferenceSession, tokenizer: CompiledTokenizer, sentences: list[str]
) -> NDArray[np.float32]:
    """A unit vector for each sentence: the mean over its tokens."""
    encodings = tokenizer.encode_batch(sentences)
    if len(encodings[0]) == MAX_TOKENS:
        print(f"Only the first {MAX_TOKENS} tokens of a sentence count.", file=sys.stderr)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (tokens,) = session.run(None, feeds)
    sums = np.sum(tokens, axis=1, where=mask[:, :, None] == 1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True), np.float32)


def main() -> None:
    """Compares the sentences on the command line."""
    parser = argparse.ArgumentParser(prog="examples/similarity", description=__doc__)
    parser.add_argument("sentences", nargs="*", metavar="SENTENCE", help="two or more, each quoted")
    parser.add_argument("--model", type=Path, metavar="FOLDER", help=f"a copy of {REPOSITORY}")
    parser.add_argument("--download", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sentences = [os.fsencode(text).decode(errors="replace") for text in arguments.sentences]
    if len(sentences) < 2:
        parser.error('give two or more sentences, such as "It is raining." "Take an umbrella."')
    folder = arguments.model or download()
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        parser.error(f"{folder} lacks {' and '.join(missing)}")
    if arguments.download:
        print(folder)
        return

    settings = Tokenizer.from_file(folder / "tokenizer.json")
    settings.truncation, settings.padding = Truncation(max_length=MAX_TOKENS), Padding()
    tokenizer = settings.compile()
    session = open_session(folder / "onnx/model.onnx")
    start = time.perf_counter()
    batches = [sentences[i : i + BATCH] for i in range(0, len(sentences), BATCH)]
    vectors = np.concatenate([embed(session, tokenizer, batch) for batch in batches])
    elapsed = time.perf_counter() - start
    print(f"Embedded {len(sentences)} sentences in {elapsed:.2f} s.", file=sys.stderr)

    pairs = itertools.combinations(range(len(sentences)), 2)
    for score, i, j in sorted(((vectors[i] @ vectors[j], i, j) for i, j in pairs), reverse=True):
        print(f"{score:6.3f}  {sentences[i]}  |  {sentences[j]}")


if __name__ == "__main__":
    main()
