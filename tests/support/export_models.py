"""`python export_models.py NAME FILE` exports a public model with torch.

It runs in an environment of its own, which `models.py` sets up, and imports nothing of the project.
"""

import re
import sys

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch.export import Dim


def pretrained(kind, repository, **settings):
    return kind.from_pretrained(repository, dtype=torch.float32, **settings).eval()


class Decoder(torch.nn.Module):
    """A language model whose cache is a flat list: each layer's keys, then its values."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask, position_ids, past):
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        result = self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            past_key_values=cache,
            use_cache=True,
        )
        present = [part for layer in cache.layers for part in (layer.keys, layer.values)]
        return result.logits, *present


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        return self.model(*inputs)[0]


def export_decoder(repository, file, *, dynamo):
    model = pretrained(transformers.AutoModelForCausalLM, repository, attn_implementation="eager")
    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = config.hidden_size // config.num_attention_heads
    parts = [f"{i}.{part}" for i in range(config.num_hidden_layers) for part in ("key", "value")]
    past_names = [f"past_key_values.{part}" for part in parts]
    present_names = [f"present.{part}" for part in parts]
    example = (
        torch.randint(100, (2, 3)),
        torch.ones(2, 8, dtype=torch.int64),
        torch.arange(5, 8).repeat(2, 1),
        [torch.randn(2, heads, 5, width) for _ in parts],
    )
    tokens, mask, past = {0: "batch", 1: "seq"}, {0: "batch", 1: "total"}, {0: "batch", 2: "past"}
    if dynamo:
        sizes = {"dynamic_shapes": (tokens, mask, tokens, [past] * len(parts))}
    else:
        axes = dict.fromkeys(["input_ids", "position_ids", "logits"], tokens)
        axes |= {"attention_mask": mask} | dict.fromkeys(past_names, past)
        sizes = {"dynamic_axes": axes | {name: {0: "batch", 2: "total"} for name in present_names}}
    torch.onnx.export(
        Decoder(model).eval(),
        example,
        file,
        input_names=["input_ids", "attention_mask", "position_ids", *past_names],
        output_names=["logits", *present_names],
        dynamo=dynamo,
        **sizes,
    )


def smollm2(file):
    export_decoder("HuggingFaceTB/SmolLM2-135M-Instruct", file, dynamo=True)


def distilgpt2(file):
    export_decoder("distilbert/distilgpt2", file, dynamo=False)


def vit(file):
    model = pretrained(transformers.AutoModelForImageClassification, "google/vit-base-patch16-224")
    torch.onnx.export(
        FirstOutput(model).eval(),
        (torch.randn(1, 3, 224, 224),),
        file,
        input_names=["pixel_values"],
        output_names=["logits"],
    )


def dinov2(file):
    torch.onnx.export(
        FirstOutput(pretrained(transformers.AutoModel, "facebook/dinov2-small")).eval(),
        (torch.randn(2, 3, 224, 224),),
        file,
        input_names=["pixel_values"],
        output_names=["last_hidden_state"],
        dynamic_shapes=(({0: Dim("batch")},),),
    )


def distilbert(file):
    model = pretrained(transformers.AutoModel, "distilbert/distilbert-base-uncased")
    mask = torch.ones(2, 8, dtype=torch.int64)
    mask[1, 6:] = 0  # With no padding, the trace would leave the mask out.
    names = ["input_ids", "attention_mask", "last_hidden_state"]
    torch.onnx.export(
        FirstOutput(model).eval(),
        (torch.randint(100, (2, 8)), mask),
        file,
        input_names=names[:2],
        output_names=names[2:],
        dynamic_axes={name: {0: "batch", 1: "seq"} for name in names},
        dynamo=False,
    )


def whisper_encoder(file):
    names = ["input_features", "last_hidden_state"]
    torch.onnx.export(
        FirstOutput(pretrained(transformers.AutoModel, "openai/whisper-tiny").encoder).eval(),
        (torch.randn(2, 80, 3000),),
        file,
        input_names=names[:1],
        output_names=names[1:],
        dynamic_shapes=(({0: Dim("batch")},),),
    )


class Detector(FirstOutput):
    def forward(self, pixel_values):
        found = self.model(pixel_values)
        return found.logits, found.pred_boxes


def detr(file):
    """By the older exporter, which leaves the arithmetic on shapes in the graph."""
    repository, backbone = "facebook/detr-resnet-50", transformers.ResNetConfig(out_indices=[4])
    config = transformers.DetrConfig(backbone_config=backbone, num_labels=91)
    model = pretrained(transformers.AutoModelForObjectDetection, repository, config=config)
    # The file has timm's names for the backbone, and timm needs torchvision.
    weights = {}
    for name, value in load_file(hf_hub_download(repository, "model.safetensors")).items():
        if found := re.fullmatch(
            r".*conv_encoder.model.(?:layer(\d).(\d).)?(\D+?)\.?(\d)\.(\w+)", name
        ):
            stage, layer, kind, number, part = found.groups()
            place = "shortcut" if kind == "downsample" else f"layer.{int(number) - 1}"
            place = (
                f"encoder.stages.{int(stage) - 1}.layers.{layer}.{place}"
                if stage
                else "embedder.embedder"
            )
            is_conv = kind == "conv" or (kind, number) == ("downsample", "0")
            weights[f"{place}.{'convolution' if is_conv else 'normalization'}.{part}"] = value
    model.model.backbone.model.load_state_dict(weights)
    torch.onnx.export(
        Detector(model).eval(),
        (torch.randn(1, 3, 256, 320),),
        file,
        input_names=["pixel_values"],
        output_names=["logits", "pred_boxes"],
        dynamic_axes={"pixel_values": {0: "batch", 2: "height", 3: "width"}},
        dynamo=False,
    )


if __name__ == "__main__":
    models = smollm2, distilgpt2, vit, dinov2, distilbert, whisper_encoder, detr
    exporters = {f.__name__: f for f in models}
    exporters[sys.argv[1]](sys.argv[2])
