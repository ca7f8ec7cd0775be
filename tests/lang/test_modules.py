import pytest

from gepass.ir.modules import MODULE_KEY, module_path
from tests.support.language import ask, chain_graph, interpreter_of

SCOPES = "pkg.torch.onnx.name_scopes"


@pytest.mark.parametrize(
    ("name", "meta", "module"),
    [
        (
            "node_a",
            {SCOPES: "['', 'vit', 'vit.layers.4.norm', 'layer_norm_8']"},
            "vit.layers.4.norm",
        ),
        ("node_a", {SCOPES: """['', "heads.it's", 'add']"""}, "heads.it's"),
        ("node_a", {SCOPES: "['', 'add_3']"}, ""),
        ("node_a", {SCOPES: "['_empty_nn_module_stack_from_metadata_hook', 'sym_size_int']"}, ""),
        ("node_a", {SCOPES: "[["}, ""),
        ("/encoder/layer.3/attention/self/Softmax", {}, "encoder.layer.3.attention.self"),
        ("/layer1/layer1.0/downsample/downsample.1/Conv", {}, "layer1.0.downsample.1"),
        ("/features/features.0/features.0.1/Conv", {}, "features.0.1"),
        ("/model/model/Add", {}, "model.model"),
        ("/Add", {}, ""),
        ("bert/encoder/layer_0/output/dense/MatMul", {}, "bert.encoder.layer_0.output.dense"),
        ("model/conv/Relu;model/conv/BiasAdd", {}, "model.conv"),
        ("/a/Gelu/Erf", {MODULE_KEY: "a"}, "a"),
    ],
)
def test_the_module_of_a_node(name, meta, module):
    assert module_path(name, meta) == module


@pytest.mark.parametrize(
    ("pattern", "holds"),
    [
        *((p, "true") for p in ("", "encoder", "encoder.layer.11.attention.self", "*.layer.*")),
        *((p, "true") for p in ("encoder.layer.1*.attention", "**.attention", "**.self.**")),
        *((p, "false") for p in ("encoder.layer.1", "layer", "encoder.*.attention", "**.mlp")),
        ("encoder.layer.11.attention.self.*", "false"),
    ],
)
def test_in_module_goes_by_whole_parts(pattern, holds):
    graph = chain_graph(1)
    graph.nodes[0].name = "/encoder/layer.11/attention/self/Softmax"
    assert ask(interpreter_of(graph), f'in_module(graph.nodes[0], "{pattern}")') == holds


def test_running_sums():
    lists = "[1, 2, 3]", "[]", "[true, true]", "[1, 1 // 0, 2]"
    expression = f"[{', '.join(f'cumsum({each})' for each in lists)}]"
    interpreter = interpreter_of(chain_graph(1))
    assert ask(interpreter, expression) == "[[1, 3, 6], [], [1, 2], [1, ?, ?]]"
    assert ask(interpreter, "cumsum([0.5, 1])") == "[0.5, 1.5]"
