# SPDX-License-Identifier: MIT
"""Makes a model with the tools that people use: `export.py NAME FOLDER`, for `make models`."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download, snapshot_download

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def genai(folder: Path, precision: str) -> None:
    """SmolLM2 from onnxruntime-genai's builder."""
    source = snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    options: list[str | Path] = ["-i", source, "-o", folder, "-p", precision, "-e", "cpu"]
    extra = ["--extra_options", "hf_token=false"]
    packages = f"PYTHONPATH={Path(sys.prefix).parent}/builder"
    builder = ["env", packages, sys.executable, "-m", "onnxruntime_genai.models.builder"]
    subprocess.run([*builder, *options, "-c", folder / "cache", *extra], check=True)
    # The builder lets a provider round activations to 8 bits. This copy keeps them in f32.
    model = onnx.load(folder / "model.onnx", load_external_data=False)
    for attribute in (it for node in model.graph.node for it in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    onnx.save(model, folder / "exact.onnx")


def optimum(repository: str, folder: Path, task: str) -> None:
    """A model from optimum's exporter."""
    from optimum.exporters.onnx import main_export

    main_export(repository, folder, task, do_validation=False, library_name="transformers")


def minilm(folder: Path) -> None:
    """MiniLM from optimum, and what ONNX Runtime's optimiser and quantizers make of it."""
    from onnxruntime.quantization import QuantFormat, quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    optimum("sentence-transformers/all-MiniLM-L6-v2", folder, "feature-extraction")
    plain = folder / "model.onnx"
    for name, multi_head in [("multi-head", True), ("optimised", False)]:
        options = FusionOptions("bert")
        options.use_multi_head_attention = multi_head
        model = optimize_model(str(plain), "bert", 12, 384, options)
        model.save_model_to_file(str(folder / f"{name}.onnx"))
    model.convert_float_to_float16()
    model.save_model_to_file(str(folder / "fp16.onnx"))
    types = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(folder / "optimised.onnx", folder / "int8.onnx", extra_options=types)
    forms: dict[str, dict[str, object]] = {
        "4-bit": {"block_size": 32, "op_types_to_quantize": ("MatMul", "Gather")},
        "8-bit": {"bits": 8, "is_symmetric": True},
        "4-bit-qdq": {"block_size": 64, "quant_format": QuantFormat.QDQ},
    }
    for name, settings in forms.items():
        quantizer = MatMulNBitsQuantizer(onnx.load(plain), **settings)
        quantizer.process()
        quantizer.model.save_model_to_file(str(folder / f"{name}.onnx"))


def voices(folder: Path) -> None:
    """Two voices, which are published as ONNX files."""
    piper = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    for name, (repository, file) in {
        "piper.onnx": piper,
        "piper.json": (piper[0], f"{piper[1]}.json"),
        "kokoro.onnx": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    }.items():
        shutil.copyfile(hf_hub_download(repository, file), folder / name)


MAKERS: dict[str, Callable[[Path], None]] = {
    "smollm2": lambda folder: genai(folder, "fp32"),
    "smollm2-int4": lambda folder: genai(folder, "int4"),
    "smollm2-optimum": lambda folder: optimum(SMOLLM2, folder, "text-generation-with-past"),
    "minilm": minilm,
    "whisper-tiny": lambda folder: optimum(
        "openai/whisper-tiny", folder, "automatic-speech-recognition-with-past"
    ),
    "voices": voices,
}

if __name__ == "__main__":
    MAKERS[sys.argv[1]](Path(sys.argv[2]))
