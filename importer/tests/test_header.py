"""Checks what the generated code says, without compiling it."""

import numpy as np
import onnx
import pytest
from graphs import GRAPHS, make_model, named_model
from lamina_import.convert import convert


def imported(name):
    return convert(named_model(name))


def test_spelled_out_layers_and_activations_are_recovered():
    result = imported("spelled_out")
    assert 'layer<"norm", LayerNorm<Eps<0.001>>>(x)' in result.header
    assert 'silu(gelu(layer<"fc", Linear<8>>(' in result.header
    assert sorted(result.tensors) == ["fc.bias", "fc.weight", "norm.bias", "norm.weight"]
    assert "using Input = Shape<dynamic, 8>;" in result.header


def test_formulas_that_only_resemble_a_layer_are_left_alone():
    header = imported("near_misses").header
    assert "erf(" in header and "gelu" not in header and "Norm" not in header


def test_attention_is_recovered_and_shape_arithmetic_is_gone():
    header = imported("attention").header
    assert "scaled_dot_product_attention(" in header and "{.scale = 0.3}" in header
    assert "unflatten<2, 2, 4>" in header and "numel" not in header
    assert ".is_causal = true" in imported("causal").header
    assert ".is_causal = true" in imported("opset23").header


def test_rotary_positions_are_recovered_only_with_the_usual_frequencies():
    assert "rotary_embedding(x, {.base = 100.0})" in imported("rotary").header
    other = make_model(GRAPHS["rotary"].replace("[1.0,0.1]", "[0.9,0.1]"))
    assert "rotary_embedding" not in convert(other).header


def test_extents_with_one_name_may_differ():
    assert "numel<1>(b)" in imported("two_lengths").header


def test_axis_0_of_another_input_is_not_always_the_batch():
    assert "numel<1>(context)" in imported("two_counts").header
    assert [port.batch_axis for port in imported("two_towers").graph.inputs] == [0, 0]


def test_equal_blocks_become_a_repeat_with_the_original_names():
    result = imported("repeat")
    assert 'return layer<"blocks", Repeat<3, Block>>(x0);' in result.header
    assert result.tensors["blocks.2.down.weight"].shape == (4, 8)


def test_blocks_that_differ_in_size_become_a_template():
    header = imported("template").header
    assert header.count("struct ") == 2
    assert "template <Index width>" in header and 'layer<"blocks.1", Block<6>>' in header


def test_a_filter_that_was_a_buffer_is_not_trained():
    header = imported("fixed_filter").header
    assert 'buffer<"blur_mask"' in header and "conv2d<Padding<1>, Groups<2>>(" in header
    assert "MaxPool2d<2, Stride<1>>" in header


def test_a_tied_matrix_stays_one_parameter():
    assert list(imported("tied").tensors) == ["embed.weight"]


def test_a_parameter_with_several_uses_is_stored_once():
    assert len(imported("cell").tensors) == 2
    assert sorted(imported("shared").tensors) == ["conv.weight", "fc.bias", "fc.weight"]


def test_attention_with_several_fills_is_recovered():
    assert imported("queries_without_keys").header.count("scaled_dot_product_attention(") == 2


def test_a_long_chain_of_factors_is_imported():
    nodes = " ".join(f"x{i + 1} = Mul(x{i}, #1.5)" for i in range(1100))
    model = make_model(f"(float[N,4] x0) => (float[N,4] x1100) {{ {nodes} }}")
    assert convert(model).header.count("1.5") == 1100


@pytest.mark.parametrize(
    ("name", "axes", "sample"),
    [
        ("batch_of_one", [0, 0, None], "Shape<2, 4, 4>"),
        ("batch_of_four", [0, 0], "Shape<6>"),
        ("fixed_reshape", [0, 0], "Shape<2, 3>"),
        ("mixes_samples", [None, None], "Shape<dynamic, 3>"),
        ("recurrent", [0, 1, 2, 1, 1], 'Named<"h0", Shape<2, 4>>'),
    ],
)
def test_the_batch_is_found_wherever_the_graph_allows(name, axes, sample):
    result = imported(name)
    assert [port.batch_axis for port in result.graph.inputs + result.graph.outputs] == axes
    assert sample in result.header


def test_an_old_opset_is_converted():
    text = """(float[N,3,4] x) => (float[N,1,3,4] y) {
        a = Softmax<axis=2>(x) y = Unsqueeze<axes=[1]>(a) }"""
    assert "unsqueeze<1>(softmax<2>(x))" in convert(make_model(text, opset=11)).header


@pytest.mark.parametrize("element", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
def test_16_bit_weights_are_widened_exactly(element):
    model = make_model("(float[N,2] x) => (float[N,2] y) { w = Cast<to=1>(half) y = MatMul(x, w) }")
    model.graph.initializer.append(
        onnx.helper.make_tensor("half", element, [2, 2], [1, 0.5, -3, 8])
    )
    result = convert(model)
    assert "Linear<2, NoBias>" in result.header
    np.testing.assert_array_equal(*result.tensors.values(), [[1, -3], [0.5, 8]])


def test_names_cannot_become_code():
    model = make_model(
        "(float[N,2] x, float[N,2] z) => (float[N,2] y) { a = Add(x, z) y = MatMul(a, w[2,2]) }"
    )
    evil = '"; system("x"); //\\\n#include <évil> @ $0 # * ..'
    model.graph.initializer[0].name = model.graph.node[1].input[1] = f"{evil}.weight"
    model.graph.input[0].name = model.graph.node[0].input[0] = evil
    model.graph.input[1].name = model.graph.node[0].input[1] = "return"
    header = convert(model, origin=evil).header
    code = [line for line in header.splitlines() if not line.startswith("//")]
    assert "system(" not in header and "\\\n" not in header and header.count("#include") == 2
    assert all(line.isascii() for line in code) and "auto return_out" in header
