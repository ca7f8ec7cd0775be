"""Keeps two models apart in a provider's cache of compiled models.

These providers key an entry by the model's path and its tensors' names, and never by its weights. A
kernel has no path, so two fine-tunes of one export would share an entry.
"""

from __future__ import annotations

import hashlib

from onnx import ModelProto, TensorProto, helper

from gepass.backends.ort.providers import Provider
from gepass.targets.onnx.protos import nested_nodes
from gepass.targets.onnx.weights import Weights, stored_tensors

_CACHING = {"CANN", "CoreML", "MIGraphX", "NvTensorRTRTX", "Tensorrt", "VitisAI"}
"""Whatever their options say: an environment variable, or a default, may turn the cache on."""
_TENSORRT_PREFIX = "trt_engine_cache_prefix"
_DIGITS = 32


def keyed_by_content(weightless: ModelProto, weights: Weights, provider: Provider) -> Provider:
    """Writes a digest of the model into the names that keys cover. Open it with the result."""
    if provider.family not in _CACHING and not any("cache" in key for key in provider.options):
        return provider
    digest = _digest(weightless, weights)
    graph, name = weightless.graph, f"gepass_{digest}"
    # Keys cover the inputs' names. One with a default need not be fed, and is never optimised away.
    graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]))
    graph.initializer.append(helper.make_tensor(name, TensorProto.FLOAT, [1], [0]))
    # TensorRT keys a body by itself: by its name, or by the prefix if there is one.
    for node in nested_nodes(graph.node):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                attribute.g.name += f"_{digest}"
    if provider.family == "CoreML":
        weightless.metadata_props.add(key="COREML_CACHE_KEY", value=digest)
    if {"trt_engine_cache_enable", _TENSORRT_PREFIX} & provider.options.keys():
        prefix = provider.options.get(_TENSORRT_PREFIX) or "gepass"
        return provider.with_options({_TENSORRT_PREFIX: f"{prefix}_{digest}"})
    return provider


def _digest(weightless: ModelProto, weights: Weights) -> str:
    digest = hashlib.sha256(weightless.SerializeToString(deterministic=True))
    for extent in filter(None, map(weights.locate, stored_tensors(weightless))):
        for chunk in extent.chunks():
            digest.update(chunk)
    return digest.hexdigest()[:_DIGITS]
