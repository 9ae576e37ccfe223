"""A builder of ONNX graphs whose activations are uint8.

Each layer is a floating-point operator between DequantizeLinear and QuantizeLinear nodes. onnxruntime fuses these
into integer kernels on a CPU, and runs them as they are on a GPU. Tensors are (d, h, w, channels), and every layer is
a 2D convolution, because onnxruntime's 3D convolutions spend more time on addresses than on arithmetic.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from KneeSegLib.geometry.grid import Array
from KneeSegLib.network.blocks import BLOCK_SIZE

STORED_PREFIX, SCALE_SUFFIX = "stored_", "_steps"
"""They mark the initializers from which the weights are read back, and are part of the model format."""
_MAX_QUANTIZED_WEIGHT = 63  # with all 8 bits, sums overflow on processors that have AVX2 and no VNNI
_END = 2**31


@dataclass(frozen=True)
class Quantization:
    scale: float
    zero_point: int

    @classmethod
    def from_range(cls, low: float, high: float) -> "Quantization":
        """Span the uint8 values from `low` to `high`, extended to include 0."""
        low, high = min(low, 0), max(high, 0)
        scale = max(high - low, 1e-2) / 255
        return cls(scale, round(-low / scale))


@dataclass(frozen=True)
class GraphTensor:
    name: str
    quantization: Quantization


class GraphBuilder:
    """`weights` has "<layer>_weight" and "<layer>_bias". Each `output` argument is the quantization of the result."""

    def __init__(self, weights: Mapping[str, Array]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add_node(self, operator: str, *inputs: str, output: str = "", **attributes: object) -> str:
        """Append a node, and return the name of its output."""
        output = output or f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))  # type: ignore[arg-type]
        return output

    def add_constant(self, value: Array, name: str = "") -> str:
        """Append an initializer, and return its name."""
        self.constants.append(numpy_helper.from_array(value, name or f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add_integers(self, *values: int) -> str:
        return self.add_constant(np.array(values, np.int64))

    def add_parameter(self, key: str) -> str:
        """Store the weight `key` as float16, and return the name of its float32 value."""
        self._store_float16(key, self.weights[key])
        return self.add_node("Cast", STORED_PREFIX + key, to=TensorProto.FLOAT)

    def reshape(self, x: str, *sizes: str | int) -> str:
        return self.add_node("Reshape", x, self._add_shape(*sizes))

    def transpose(self, x: str, *axes: int) -> str:
        return self.add_node("Transpose", x, perm=axes)

    def quantize(self, x: str, output: Quantization) -> GraphTensor:
        return GraphTensor(self.add_node("QuantizeLinear", x, *self._add_quantization(output)), output)

    def dequantize(self, x: GraphTensor) -> str:
        return self.add_node("DequantizeLinear", x.name, *self._add_quantization(x.quantization))

    def add_relu(self, x: GraphTensor) -> GraphTensor:
        """Rectify `x`. A tensor without negative values needs nothing."""
        if not x.quantization.zero_point:
            return x
        return replace(x, name=self.add_node("Clip", x.name, self._add_zero_point(x.quantization)))

    def add_sum(self, x: GraphTensor, y: GraphTensor, output: Quantization) -> GraphTensor:
        return self.quantize(self.add_node("Add", self.dequantize(x), self.dequantize(y)), output)

    def add_convolution(self, x: GraphTensor, layer: str, output: Quantization) -> GraphTensor:
        """Add a 3 x 3 x 3 convolution, or a 2 x 2 x 2 one of stride 2, with the slices that it spans as channels."""
        kernel, scales, bias = self._store_layer(layer, 0)
        source, size = x.name, self.weights[f"{layer}_weight"].shape[-1]
        if size == 3:
            slice_shape = self._add_shape(1, self.add_node("Shape", source, start=1))
            padding = self.add_node("Expand", self._add_zero_point(x.quantization), slice_shape)
            source = self.add_node("Concat", padding, source, padding, axis=0)
        stride, ranges = (1, ((0, -2), (1, -1), (2, _END))) if size == 3 else (2, ((0, _END), (1, _END)))
        slices = (self.add_node("Slice", source, *map(self.add_integers, (*ends, 0, stride))) for ends in ranges)
        stacked = replace(x, name=self.add_node("Concat", *slices, axis=3))
        kernel = self.reshape(self.transpose(kernel, 0, 2, 1, 3, 4), len(scales), -1, size, size)
        return self._add_convolution_2d(
            stacked, kernel, scales, bias, output, pads=[size - 2] * 4, strides=[stride] * 2
        )

    def add_upsampling(self, x: GraphTensor, layer: str, output: Quantization) -> GraphTensor:
        """Add a transposed 2 x 2 x 2 convolution of stride 2, as a pointwise one with eight times the channels."""
        kernel, scales, bias = self._store_layer(layer, 1)
        kernel = self.reshape(self.transpose(kernel, 2, 3, 4, 1, 0), BLOCK_SIZE * len(scales), -1, 1, 1)
        blocks = self._add_convolution_2d(x, kernel, np.tile(scales, BLOCK_SIZE), np.tile(bias, BLOCK_SIZE), output)
        sizes = self.add_node("Shape", x.name, end=3)
        interleaved = self.transpose(self.reshape(blocks.name, sizes, 2, 2, -1), 0, 3, 1, 4, 2, 5)
        doubled = self.add_node("Mul", sizes, self.add_integers(2))
        return GraphTensor(self.reshape(interleaved, doubled, len(scales)), output)

    def _add_convolution_2d(
        self, x: GraphTensor, kernel: str, scales: Array, bias: Array, output: Quantization, **attributes: list[int]
    ) -> GraphTensor:
        def dequantize_channels(values: str, steps: Array, dtype: type) -> str:
            zero_points = self.add_constant(np.zeros(len(steps), dtype))
            return self.add_node("DequantizeLinear", values, self.add_constant(steps), zero_points, axis=0)

        bias_scales = scales * np.float32(x.quantization.scale)
        result = self.add_node(
            "Conv",
            self.dequantize(replace(x, name=self.transpose(x.name, 0, 3, 1, 2))),
            dequantize_channels(kernel, scales, np.int8),
            dequantize_channels(self.add_constant(np.rint(bias / bias_scales).astype(np.int32)), bias_scales, np.int32),
            **attributes,  # type: ignore[arg-type]
        )
        return GraphTensor(self.transpose(self.quantize(result, output).name, 0, 2, 3, 1), output)

    def _store_layer(self, layer: str, output_axis: int) -> tuple[str, Array, Array]:
        """Store a kernel as int8. Return its name, and the scale and the bias of each output channel."""
        key, other_axes = f"{layer}_weight", tuple(axis for axis in range(5) if axis != output_axis)
        largest = np.abs(self.weights[key]).max(axis=other_axes, keepdims=True)
        scales = self._store_float16(key + SCALE_SUFFIX, largest.clip(1e-2) / _MAX_QUANTIZED_WEIGHT)
        kernel = self.add_constant(np.rint(self.weights[key] / scales).astype(np.int8), STORED_PREFIX + key)
        return kernel, scales.ravel(), self._store_float16(f"{layer}_bias", self.weights[f"{layer}_bias"])

    def _store_float16(self, key: str, value: Array) -> Array:
        """Store `value`, and return it rounded likewise, so that a graph's own weights give the same graph."""
        self.add_constant(value.astype(np.float16), STORED_PREFIX + key)
        return value.astype(np.float16).astype(np.float32)

    def _add_shape(self, *sizes: str | int) -> str:
        parts = (size if isinstance(size, str) else self.add_integers(size) for size in sizes)
        return self.add_node("Concat", *parts, axis=0)

    def _add_zero_point(self, quantization: Quantization) -> str:
        return self.add_constant(np.array(quantization.zero_point, np.uint8))

    def _add_quantization(self, quantization: Quantization) -> tuple[str, str]:
        return self.add_constant(np.array(quantization.scale, np.float32)), self._add_zero_point(quantization)
