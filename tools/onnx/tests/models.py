# SPDX-License-Identifier: MIT
"""Published models as ONNX files, kept in the cache outside the checkout.

Those that have no ONNX file are written out here from their weights, with the operators that
PyTorch's exporter uses. `python models.py NAME` prints the path of one.
"""

import functools
import hashlib
import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from graphs import Graph, Operand
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from support import Array

MINILM = "Xenova/all-MiniLM-L6-v2"
HEAD_SIZE = 64


def download(repository: str, name: str) -> Path:
    """A file from the Hugging Face cache, which is fetched if it is not there."""
    cached = try_to_load_from_cache(repository, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))


class Network(Graph):
    """A graph whose layers take their weights from a safetensors file."""

    def __init__(self, repository: str) -> None:
        super().__init__(opset=17)
        self.file = np.memmap(download(repository, "model.safetensors"), np.uint8, "r")
        self.start = 8 + int(self.file[:8].view("<u8")[0])
        self.index = json.loads(self.file[8 : self.start].tobytes())

    def weight(self, name: str) -> Array:
        """One tensor of the file."""
        entry = self.index[name]
        begin, end = (self.start + offset for offset in entry["data_offsets"])
        return np.asarray(self.file[begin:end]).view("<f4").reshape(entry["shape"])

    def bias(self, layer: str) -> Array | None:
        """A layer's bias, if it has one."""
        return self.weight(f"{layer}.bias") if f"{layer}.bias" in self.index else None

    def linear(self, x: str, layer: str, *, transposed: bool = True) -> str:
        """A fully connected layer."""
        weight, bias = self.weight(f"{layer}.weight"), self.bias(layer)
        y = self.op("MatMul", x, weight.T if transposed else weight)
        return y if bias is None else self.op("Add", bias, y)

    def conv(self, x: str, layer: str, stride: int = 1, *, padded: bool = True) -> str:
        """A convolution with a square kernel."""
        weight = self.weight(f"{layer}.weight")
        rank, pad = weight.ndim - 2, weight.shape[-1] // 2 if padded else 0
        return self.op(
            "Conv", x, weight, self.bias(layer), strides=[stride] * rank, pads=[pad] * 2 * rank
        )

    def batch_norm(self, x: str, layer: str) -> str:
        """A batch normalisation."""
        parts = ["weight", "bias", "running_mean", "running_var"]
        return self.op("BatchNormalization", x, *(self.weight(f"{layer}.{p}") for p in parts))

    def norm(self, x: str, layer: str, epsilon: float = 1e-5) -> str:
        """A layer normalisation."""
        scale = self.weight(f"{layer}.weight")
        return self.op("LayerNormalization", x, scale, self.bias(layer), epsilon=epsilon)

    def gelu(self, x: str, *, tanh: bool = False) -> str:
        """GELU, spelled out."""
        if tanh:
            cubic = self.op("Add", x, self.op("Mul", self.op("Pow", x, 3.0), 0.044715))
            gate = self.op("Tanh", self.op("Mul", cubic, float(np.sqrt(2 / np.pi))))
        else:
            gate = self.op("Erf", self.op("Div", x, 2**0.5))
        return self.op("Mul", self.op("Mul", x, 0.5), self.op("Add", gate, 1.0))

    def heads(self, x: str) -> str:
        """Splits the features into heads."""
        return self.op("Transpose", self.op("Reshape", x, [0, 0, -1, HEAD_SIZE]), perm=[0, 2, 1, 3])

    def attend(self, query: str, key: str, value: str, allowed: Operand = None) -> str:
        """Attention over heads, which it joins again."""
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[0, 1, 3, 2]))
        scores = self.op("Div", scores, HEAD_SIZE**0.5)
        if allowed is not None:
            scores = self.op("Where", allowed, scores, np.finfo(np.float32).min)
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=-1), value)
        return self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])

    def self_attention(self, x: str, layers: list[str], allowed: Operand = None) -> str:
        """Attention with the given query, key, value and output layers."""
        query, key, value = (self.heads(self.linear(x, layer)) for layer in layers[:3])
        return self.linear(self.attend(query, key, value, allowed), layers[3])

    def extent(self, x: str, axis: int) -> str:
        """One extent of `x`, as a scalar."""
        return self.op("Gather", self.op("Shape", x), np.int64(axis))


def resnet(repository: str) -> bytes:
    """ResNet-18 or -50, as timm has them."""
    net = Network(repository)
    x = net.input("image", np.float32, ["batch", 3, "height", "width"])
    x = net.op("Relu", net.batch_norm(net.conv(x, "conv1", 2), "bn1"))
    x = net.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    depth = 3 if "layer1.0.conv3.weight" in net.index else 2
    for block in sorted(k.removesuffix(".conv1.weight") for k in net.index if ".conv1." in k):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        y = x
        for i in range(1, depth + 1):
            y = net.conv(y, f"{block}.conv{i}", stride if i == depth - 1 else 1)
            y = net.batch_norm(y, f"{block}.bn{i}")
            y = net.op("Relu", y) if i < depth else y
        if f"{block}.downsample.0.weight" in net.index:
            x = net.conv(x, f"{block}.downsample.0", stride)
            x = net.batch_norm(x, f"{block}.downsample.1")
        x = net.op("Relu", net.op("Add", y, x))
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    return net.model(logits=net.op("Gemm", x, net.weight("fc.weight"), net.bias("fc"), transB=1))


def mobilenet() -> bytes:
    """MobileNetV2, a network of depthwise convolutions, with seeded weights."""
    net, random = Graph(17), np.random.default_rng(0)

    def conv(x: str, outputs: int, inputs: int, side: int = 1, stride: int = 1) -> str:
        shape = (outputs, inputs, side, side)
        weight = random.standard_normal(shape, np.float32) / np.float32(inputs**0.5 * side)
        bias, groups = random.standard_normal(outputs, np.float32), outputs if inputs == 1 else 1
        pads = [side // 2] * 4
        return net.op("Conv", x, weight, bias, group=groups, strides=[stride] * 2, pads=pads)

    def relu6(x: str) -> str:
        return net.op("Clip", x, 0.0, 6.0)

    image, channels = net.input("image", np.float32, ["batch", 3, 224, 224]), 32
    x = relu6(conv(image, channels, 3, 3, 2))
    # Each stage's channels, its number of blocks, and the stride of the first.
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outputs, blocks, stride in stages:
        for block in range(blocks):
            wide = channels if outputs == 16 else 6 * channels
            y = relu6(conv(x, wide, channels)) if wide > channels else x
            y = conv(relu6(conv(y, wide, 1, 3, 1 if block else stride)), outputs, wide)
            x, channels = net.op("Add", x, y) if block else y, outputs
    x = net.op("GlobalAveragePool", relu6(conv(x, 1280, channels)))
    return net.model(logits=net.op("Flatten", conv(x, 1000, 1280)))


def minilm_fp16() -> bytes:
    """MiniLM, as ONNX Runtime's own tool converts it."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(onnx.load(path("minilm")), keep_io_types=True)
    return bytes(model.SerializeToString())


def vit() -> bytes:
    """ViT-Base with its classifier."""
    net = Network("google/vit-base-patch16-224")
    image = net.input("image", np.float32, ["batch", 3, 224, 224])
    x = net.conv(image, "vit.embeddings.patch_embeddings.projection", 16, padded=False)
    x = net.op("Transpose", net.op("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
    shape = net.op("Concat", net.op("Shape", image, end=1), [1, 1], axis=0)
    first = net.op("Expand", net.weight("vit.embeddings.cls_token"), shape)
    x = net.op("Concat", first, x, axis=1)
    x = net.op("Add", x, net.weight("vit.embeddings.position_embeddings"))
    parts = ["attention.query", "attention.key", "attention.value", "output.dense"]
    for layer in (f"vit.encoder.layer.{i}" for i in range(12)):
        y = net.norm(x, f"{layer}.layernorm_before", 1e-12)
        x = net.op("Add", net.self_attention(y, [f"{layer}.attention.{p}" for p in parts]), x)
        y = net.norm(x, f"{layer}.layernorm_after", 1e-12)
        y = net.gelu(net.linear(y, f"{layer}.intermediate.dense"))
        x = net.op("Add", net.linear(y, f"{layer}.output.dense"), x)
    x = net.op("Gather", net.norm(x, "vit.layernorm", 1e-12), np.int64(0), axis=1)
    return net.model(logits=net.linear(x, "classifier"))


def distilbert() -> bytes:
    """DistilBERT's encoder."""
    net = Network("distilbert/distilbert-base-uncased")
    ids = net.input("input_ids", np.int64, ["batch", "length"])
    mask = net.input("attention_mask", np.int64, ["batch", "length"])
    allowed = net.op("Unsqueeze", net.op("Not", net.op("Equal", mask, np.int64(0))), [1, 2])
    positions = net.op("Range", np.int64(0), net.extent(ids, 1), np.int64(1))
    words, places = (
        net.op("Gather", net.weight(f"distilbert.embeddings.{kind}_embeddings.weight"), indices)
        for kind, indices in [("word", ids), ("position", positions)]
    )
    x = net.norm(net.op("Add", words, places), "distilbert.embeddings.LayerNorm", 1e-12)
    for layer in (f"distilbert.transformer.layer.{i}" for i in range(6)):
        parts = [f"{layer}.attention.{part}_lin" for part in ["q", "k", "v", "out"]]
        x = net.op("Add", net.self_attention(x, parts, allowed), x)
        x = net.norm(x, f"{layer}.sa_layer_norm", 1e-12)
        y = net.linear(net.gelu(net.linear(x, f"{layer}.ffn.lin1")), f"{layer}.ffn.lin2")
        x = net.norm(net.op("Add", y, x), f"{layer}.output_layer_norm", 1e-12)
    return net.model(last_hidden_state=x)


def whisper_encoder() -> bytes:
    """The encoder of Whisper-tiny."""
    net = Network("openai/whisper-tiny")
    x = net.input("features", np.float32, ["batch", 80, 3000])
    x = net.gelu(net.conv(x, "model.encoder.conv1"))
    x = net.op("Transpose", net.gelu(net.conv(x, "model.encoder.conv2", 2)), perm=[0, 2, 1])
    x = net.op("Add", x, net.weight("model.encoder.embed_positions.weight"))
    for layer in (f"model.encoder.layers.{i}" for i in range(4)):
        parts = [f"{layer}.self_attn.{part}_proj" for part in ["q", "k", "v", "out"]]
        x = net.op(
            "Add", x, net.self_attention(net.norm(x, f"{layer}.self_attn_layer_norm"), parts)
        )
        y = net.gelu(net.linear(net.norm(x, f"{layer}.final_layer_norm"), f"{layer}.fc1"))
        x = net.op("Add", x, net.linear(y, f"{layer}.fc2"))
    return net.model(last_hidden_state=net.norm(x, "model.encoder.layer_norm"))


def distilgpt2() -> bytes:
    """distilgpt2. Each input `past_X` is the output `present_X` of the step before."""
    net = Network("distilbert/distilgpt2")
    ids = net.input("input_ids", np.int64, ["batch", "length"])
    for name in (f"past_{kind}{i}" for i in range(6) for kind in ["key", "value"]):
        net.input(name, np.float32, ["batch", 12, "past", HEAD_SIZE])
    past, one = net.extent("past_key0", 2), np.int64(1)
    total = net.op("Add", past, net.extent(ids, 1))
    positions = net.op("Range", past, total, one)
    everything = net.op("Range", np.int64(0), total, one)
    allowed = net.op("LessOrEqual", everything, net.op("Unsqueeze", positions, [1]))
    words = net.weight("transformer.wte.weight")
    places = net.op("Gather", net.weight("transformer.wpe.weight"), positions)
    x = net.op("Add", net.op("Gather", words, ids), places)
    linear = functools.partial(net.linear, transposed=False)
    present = {}
    for i in range(6):
        layer = f"transformer.h.{i}"
        y = linear(net.norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        query, key, value = map(net.heads, net.ops("Split", 3, y, axis=2))
        key = present[f"present_key{i}"] = net.op("Concat", f"past_key{i}", key, axis=2)
        value = present[f"present_value{i}"] = net.op("Concat", f"past_value{i}", value, axis=2)
        x = net.op("Add", x, linear(net.attend(query, key, value, allowed), f"{layer}.attn.c_proj"))
        y = net.gelu(linear(net.norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc"), tanh=True)
        x = net.op("Add", x, linear(y, f"{layer}.mlp.c_proj"))
    last = net.op("Gather", net.norm(x, "transformer.ln_f"), np.int64(-1), axis=1)
    return net.model(logits=net.op("MatMul", last, words.T), **present)


def flan_t5_encoder() -> bytes:
    """The encoder of flan-T5-small, for one sentence of at most 128 tokens. It overflows in f16."""
    net = Network("google/flan-t5-small")
    ids = net.input("input_ids", np.int64, [1, "length"])

    def norm(x: str, layer: str) -> str:
        mean = net.op("ReduceMean", net.op("Pow", x, 2.0), axes=[-1])
        scaled = net.op("Div", x, net.op("Sqrt", net.op("Add", mean, 1e-6)))
        return net.op("Mul", net.weight(f"{layer}.weight"), scaled)

    # Each distance between two tokens falls in one of 16 buckets for its direction.
    offset = np.arange(128) - np.arange(128)[:, None]
    far = 8 + (2 * np.log2(np.maximum(abs(offset), 8) / 8)).astype(int)
    bucket = 16 * (offset > 0) + np.where(abs(offset) < 8, abs(offset), far)
    table = net.weight("encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight")
    length = net.op("Shape", ids, start=1)
    ends = net.op("Concat", length, length, axis=0)
    bias = net.op("Slice", table[bucket].transpose(2, 0, 1), [0, 0], ends, [1, 2])

    x = net.op("Gather", net.weight("shared.weight"), ids)
    for layer in (f"encoder.block.{i}.layer" for i in range(8)):
        attention, dense = f"{layer}.0.SelfAttention", f"{layer}.1.DenseReluDense"
        y = norm(x, f"{layer}.0.layer_norm")
        query, key, value = (net.heads(net.linear(y, f"{attention}.{part}")) for part in "qkv")
        scores = net.op("MatMul", query, net.op("Transpose", key, perm=[0, 1, 3, 2]))
        y = net.op("MatMul", net.op("Softmax", net.op("Add", scores, bias), axis=-1), value)
        y = net.op("Reshape", net.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])
        x = net.op("Add", x, net.linear(y, f"{attention}.o"))
        y = norm(x, f"{layer}.1.layer_norm")
        gate = net.gelu(net.linear(y, f"{dense}.wi_0"), tanh=True)
        y = net.op("Mul", gate, net.linear(y, f"{dense}.wi_1"))
        x = net.op("Add", x, net.linear(y, f"{dense}.wo"))
    return net.model(last_hidden_state=norm(x, "encoder.final_layer_norm"))


PUBLISHED = {"minilm": "onnx/model.onnx", "minilm-quantized": "onnx/model_quantized.onnx"}
WRITTEN: dict[str, Callable[[], bytes]] = {
    "resnet18": lambda: resnet("timm/resnet18.a1_in1k"),
    "resnet50": lambda: resnet("timm/resnet50.a1_in1k"),
    "mobilenet": mobilenet,
    "minilm-fp16": minilm_fp16,
    "vit": vit,
    "distilbert": distilbert,
    "whisper-encoder": whisper_encoder,
    "distilgpt2": distilgpt2,
    "flan-t5-encoder": flan_t5_encoder,
}


def path(name: str) -> Path:
    """The ONNX file of a model, which is downloaded or written on first use."""
    if name in PUBLISHED:
        return download(MINILM, PUBLISHED[name])
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    recipe = hashlib.sha256(
        Path(__file__).read_bytes() + inspect.getsource(Graph).encode()
    ).hexdigest()[:12]
    file = Path(os.environ.get("VNPU_CACHE") or home / "vnpu") / f"models/{name}-{recipe}.onnx"
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_suffix(f".{os.getpid()}")
        partial.write_bytes(WRITTEN[name]())
        partial.replace(file)
    return file


if __name__ == "__main__":
    if sys.argv[1:] not in ([name] for name in [*PUBLISHED, *WRITTEN]):
        sys.exit(f"usage: models.py {'|'.join([*PUBLISHED, *WRITTEN])}")
    print(path(sys.argv[1]))
