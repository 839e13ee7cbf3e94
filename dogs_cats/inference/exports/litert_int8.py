"""Storing a LiteRT file's kernels in int8.

The converter's own option would also round the crop, the heads and the clusters, and the feature
maps of networks that this ruins, such as MobileNet.
"""

import copy
from typing import Any

import numpy as np
from tensorflow.lite.python import schema_py_generated as schema

from dogs_cats.inference.exports.graph import BACKBONE
from dogs_cats.inference.exports.whole_run import WholeRun
from dogs_cats.models.onnx.rounding import Kernel

_FEWEST_TO_SHRINK = 10_000  # smaller kernels save little, and rounding hurts them most
_OPERATOR = schema.BuiltinOperator
_INT8_VERSIONS = {_OPERATOR.CONV_2D: 5, _OPERATOR.FULLY_CONNECTED: 12, _OPERATOR.DEQUANTIZE: 5}
"""The version of each operator that first takes a kernel with a step for each channel."""


def shrink(model: Any, whole: WholeRun) -> None:
    """Backbones' kernels become int8, or float16 if they are depthwise. Other matrices become
    float16 where that loses nothing.

    If int8 suits every backbone, LiteRT also multiplies in int8, finding each input's range as it
    runs. Otherwise it restores the kernels to float32 when it loads them.
    """
    computes_in_int8 = all(each.model.backbone.family.int8_layers for each in whole.classifiers)
    smaller_buffers: dict[int, int] = {}
    for graph in model.subgraphs:
        replaced: dict[int, int] = {}
        restoring = []
        for step in graph.operators:
            code = model.operatorCodes[step.opcodeIndex].builtinCode
            is_depthwise = code == _OPERATOR.DEPTHWISE_CONV_2D
            if code not in (_OPERATOR.CONV_2D, _OPERATOR.FULLY_CONNECTED) and not is_depthwise:
                continue
            index = int(step.inputs[1])
            in_backbone = BACKBONE.encode() in graph.tensors[step.outputs[0]].name
            to_int8 = in_backbone and not is_depthwise
            is_read_as_stored = to_int8 and computes_in_int8
            if index not in replaced:
                smaller = _smaller(
                    model, graph.tensors[index], to_int8, in_backbone, smaller_buffers
                )
                if smaller is None:
                    continue
                replaced[index] = len(graph.tensors)
                graph.tensors.append(smaller)
                graph.tensors[index].buffer = 0  # the empty buffer, of values that are computed
                if not is_read_as_stored:
                    restoring.append(_dequantize(model, replaced[index], index))
            if is_read_as_stored:
                step.inputs = [step.inputs[0], replaced[index], *step.inputs[2:]]
                step.opcodeIndex = _int8_opcode(model, code)
                if code == _OPERATOR.FULLY_CONNECTED:
                    step.builtinOptions.asymmetricQuantizeInputs = True
        graph.operators = restoring + graph.operators
    used = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors}
    for buffer in smaller_buffers.keys() - used:
        model.buffers[buffer].data = None


def _smaller(
    model: Any, tensor: Any, to_int8: bool, may_round: bool, smaller_buffers: dict[int, int]
) -> Any:
    """A tensor that stores this one's values in fewer bytes, or None if it is better left."""
    data = model.buffers[tensor.buffer].data
    if data is None or np.prod(tensor.shape) < _FEWEST_TO_SHRINK:
        return None
    values, smaller = np.frombuffer(data, np.float32).reshape(tensor.shape), copy.copy(tensor)
    smaller.name = tensor.name + b"/stored"
    if to_int8:
        kernel = Kernel.of(values, 8)
        stored, smaller.type = kernel.whole, schema.TensorType.INT8
        smaller.quantization = schema.QuantizationParametersT()
        smaller.quantization.scale = kernel.step.ravel()
        smaller.quantization.zeroPoint = np.zeros(len(values), np.int64)
    else:
        stored, smaller.type = values.astype(np.float16), schema.TensorType.FLOAT16
        fits = np.isfinite(stored).all() if may_round else np.array_equal(stored, values)
        if not fits:
            return None
    if tensor.buffer not in smaller_buffers:
        smaller_buffers[tensor.buffer] = len(model.buffers)
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(stored.tobytes(), np.uint8)
    smaller.buffer = smaller_buffers[tensor.buffer]
    return smaller


def _dequantize(model: Any, source: int, target: int) -> Any:
    step = schema.OperatorT()
    step.opcodeIndex = _int8_opcode(model, _OPERATOR.DEQUANTIZE)
    step.inputs, step.outputs = [source], [target]
    return step


def _int8_opcode(model: Any, code: int) -> int:
    """The place of that operator in the file's table, which gains it if need be."""
    for index, each in enumerate(model.operatorCodes):
        if (each.builtinCode, each.version) == (code, _INT8_VERSIONS[code]):
            return index
    added = schema.OperatorCodeT()
    added.builtinCode = added.deprecatedBuiltinCode = code
    added.version = _INT8_VERSIONS[code]
    model.operatorCodes.append(added)
    return len(model.operatorCodes) - 1
