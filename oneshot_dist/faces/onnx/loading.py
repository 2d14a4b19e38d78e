"""Parses a user's ONNX file and opens it in ONNX Runtime."""

import os

import onnx
from google.protobuf.message import DecodeError

from oneshot_dist.errors import OneShotError

# Unless this is set before it loads, ONNX Runtime stores a device id and reports its use to Microsoft.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def parse_onnx(data: bytes, source: str) -> onnx.ModelProto:
    """Returns the model with only its real input listed. Old exporters also list every weight as one."""
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        raise OneShotError(f"{source}: not an ONNX model") from None
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    if len(inputs) != 1 or len(inputs[0].type.tensor_type.shape.dim) != 4:
        raise OneShotError(f"{source}: expected an ONNX model with one input, [batch, 3, height, width]")
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # before 4, weights had to be inputs
    return model


def open_session(model: onnx.ModelProto, source: str, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Idle threads would otherwise spin on cores that the next stage needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise OneShotError(f"{source}: ONNX Runtime cannot load it: {error}") from None
