# SPDX-License-Identifier: MIT
"""How three libraries that are built on ONNX Runtime load a model onto a vnpu device."""

from typing import Any

import vnpu


def with_optimum(folder: str) -> Any:
    """Any of optimum's `ORTModel` classes takes the same."""
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq

    settings = {"session_options": vnpu.options(), "providers": []}
    return ORTModelForSpeechSeq2Seq.from_pretrained(folder, **settings)


def with_sentence_transformers(folder: str) -> Any:
    """It passes its `model_kwargs` on to optimum."""
    from sentence_transformers import SentenceTransformer

    settings = {"session_options": vnpu.options(), "providers": []}
    return SentenceTransformer(folder, backend="onnx", model_kwargs=settings)


def with_genai(folder: str) -> Any:
    """It loads the plug-in itself."""
    import onnxruntime_genai as og

    og.register_execution_provider_library(vnpu.PROVIDER, str(vnpu.path("onnxruntime")))
    config = og.Config(folder)
    config.append_provider(vnpu.PROVIDER)
    return og.Model(config)
