"""Conversion of a `UNet` to an ONNX graph, and back."""

import operator
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, fx, nn

from KneeSegLib.network.blocks import BLOCK_SIZE
from KneeSegLib.training.network.onnx_graph import SCALE_SUFFIX, STORED_PREFIX, GraphBuilder, GraphTensor, Quantization
from KneeSegLib.training.network.unet import UNet

_RANGE_QUANTILE = 0.85
_CERTAIN_PROBABILITY = 0.999


class _LayerTracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, nn.Conv3d | nn.ConvTranspose3d)


class _RangeRecorder(fx.Interpreter):
    """Runs a traced network, and records the minimum and the maximum of each node's result."""

    def __init__(self, network: UNet, graph: fx.Graph) -> None:
        super().__init__(network, graph=graph)
        self.extremes: dict[fx.Node, list[tuple[float, float]]] = defaultdict(list)

    def run_node(self, n: fx.Node) -> Tensor:
        result = super().run_node(n)
        self.extremes[n].append((-float(result.min()), float(result.max())))
        return result


@torch.no_grad()
def _choose_quantizations(network: UNet, graph: fx.Graph, inputs: Iterable[Tensor]) -> dict[fx.Node, Quantization]:
    """Choose for each node of `graph` the range that holds its result on nearly all of `inputs`."""
    recorder, quantizations = _RangeRecorder(network, graph), {}
    for batch in inputs:
        for example in batch:
            recorder.run(example[None].to(next(network.parameters())))
    for node, extremes in recorder.extremes.items():
        below, above = np.quantile(extremes, _RANGE_QUANTILE, axis=0).tolist()
        is_rectified = all(user.target == "relu" for user in node.users)
        quantizations[node] = Quantization.from_range(0 if is_rectified else -below, above)
    return quantizations


def _add_head(builder: GraphBuilder, features: GraphTensor) -> None:
    """Classify every block of 2 x 2 x 2 voxels, and each voxel of only those blocks whose class is uncertain."""
    row_count, width = builder.weights["head_weight"].shape[:2]
    class_count, add_node = row_count // BLOCK_SIZE, builder.add_node
    kernel = builder.reshape(builder.add_parameter("head_weight"), class_count, BLOCK_SIZE, width)
    bias = builder.reshape(builder.add_parameter("head_bias"), class_count, BLOCK_SIZE)
    rows = builder.reshape(builder.dequantize(features), -1, width)
    means = (add_node("ReduceMean", values, axes=[1], keepdims=0) for values in (kernel, bias))
    block_probabilities = add_node("Softmax", add_node("Gemm", rows, *means, transB=1), axis=1)
    add_node("ArgMax", block_probabilities, axis=1, keepdims=0, output="block_classes")
    largest = add_node("ReduceMax", block_probabilities, axes=[1], keepdims=0)
    is_uncertain = add_node("Less", largest, builder.add_constant(np.array(_CERTAIN_PROBABILITY, np.float32)))
    indices = add_node("Squeeze", add_node("NonZero", is_uncertain), builder.add_integers(0), output="block_indices")
    matrix = builder.reshape(builder.transpose(kernel, 1, 0, 2), row_count, width)
    offsets = builder.reshape(builder.transpose(bias, 1, 0), row_count)
    logits = add_node("Gemm", add_node("Gather", rows, indices), matrix, offsets, transB=1)
    probabilities = add_node("Softmax", builder.reshape(logits, -1, class_count), axis=1)
    quantized = add_node("QuantizeLinear", probabilities, builder.add_constant(np.array(1 / 255, np.float32)))
    add_node("Transpose", quantized, perm=(1, 0), output="probabilities")


def to_onnx(network: UNet, calibration_inputs: Iterable[Tensor]) -> bytes:
    """Export `network`, quantized for the ranges that it reaches on the batches of `calibration_inputs`.

    The graph takes `input` (1, channels, d, h, w). It returns `block_classes` (d h w), the flat `block_indices` of the
    uncertain blocks, and their `probabilities` (classes, blocks * 8) from 0 to 255. On two cores it is about three
    times as fast as the floating-point graph of `torch.onnx.export`.
    """
    traced = _LayerTracer().trace(network.eval())
    quantizations = _choose_quantizations(network, traced, calibration_inputs)
    weights = {_to_stored_key(key): value.cpu().numpy() for key, value in network.state_dict().items()}
    builder, tensors = GraphBuilder(weights), dict[fx.Node, GraphTensor]()
    for node in traced.nodes:
        inputs, layer = [tensors[argument] for argument in node.args], str(node.target).removeprefix("layers.")
        output = quantizations[node]
        if node.op == "placeholder":
            squeezed = builder.add_node("Squeeze", builder.quantize("input", output).name, builder.add_integers(0))
            tensors[node] = GraphTensor(builder.transpose(squeezed, 1, 2, 3, 0), output)
        elif node.target is operator.add:
            tensors[node] = builder.add_sum(inputs[0], inputs[1], output)
        elif node.target == "relu":
            tensors[node] = builder.add_relu(*inputs)
        elif layer == "head":
            _add_head(builder, *inputs)
            break
        elif isinstance(network.layers[layer], nn.ConvTranspose3d):
            tensors[node] = builder.add_upsampling(inputs[0], layer, output)
        else:
            tensors[node] = builder.add_convolution(inputs[0], layer, output)
    describe = helper.make_tensor_value_info
    outputs = [
        describe("probabilities", TensorProto.UINT8, ["classes", "voxels"]),
        describe("block_indices", TensorProto.INT64, ["uncertain_blocks"]),
        describe("block_classes", TensorProto.INT64, ["blocks"]),
    ]
    image = describe("input", TensorProto.FLOAT, [1, weights["stem_weight"].shape[1], "d", "h", "w"])
    graph = helper.make_graph(builder.nodes, "unet", [image], outputs, builder.constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    return bytes(model.SerializeToString())


def load_onnx_weights(network: UNet, graph: bytes) -> None:
    """Load into `network` the weights of a graph of any model format."""
    stored = {
        constant.name.removeprefix(STORED_PREFIX): numpy_helper.to_array(constant).astype(np.float32)
        for constant in onnx.load_from_string(graph).graph.initializer
        if constant.name.startswith(STORED_PREFIX)
    }
    keys = {key: _to_stored_key(key) for key in network.state_dict()}
    network.load_state_dict(
        {key: torch.from_numpy(stored[name] * stored.get(name + SCALE_SUFFIX, 1)) for key, name in keys.items()}
    )


def _to_stored_key(key: str) -> str:
    return key.removeprefix("layers.").replace(".", "_")
