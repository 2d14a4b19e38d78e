import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from oneshot_dist.errors import OneShotError
from oneshot_dist.faces.detect.cpu.detector import CpuDetector
from oneshot_dist.faces.detect.cpu.network import Network
from oneshot_dist.faces.detect.geometry import STRIDES, padded_size, read_network
from oneshot_dist.faces.onnx.loading import open_session

OUTPUTS = [f"{kind}_{stride}" for stride in STRIDES for kind in ("cls", "obj", "bbox", "kps")]


@pytest.fixture(scope="module")
def both(yunet):
    model = onnx.load(yunet)
    ours = Network(read_network(yunet.read_bytes(), "yunet"))
    for value in (*model.graph.input, *model.graph.output):  # the file fixes 640 x 640
        value.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    return ours, open_session(model, "yunet", 1)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(height=st.integers(1, 200), width=st.integers(1, 700))
@example(height=64, width=512)
def test_every_cell_is_onnx_runtimes_at_any_size(both, height, width):
    ours, onnx_runtime = both
    photo = np.random.default_rng(height).integers(256, size=(height, width, 3), dtype=np.uint8)
    padded = np.pad(photo[..., ::-1], ((0, -height % 32), (0, -width % 32), (0, 0)))
    expected = onnx_runtime.run(OUTPUTS, {"input": padded.transpose(2, 0, 1)[None].astype(np.float32)})
    for at, grid in enumerate(ours(photo, *padded_size(height, width))):
        cells = grid.reshape(-1, 16).astype(float)
        cells[:, :2] = 1 / (1 + np.exp(-cells[:, :2]))
        np.testing.assert_allclose(cells, np.concatenate(expected[4 * at : 4 * at + 4], 2)[0], atol=2e-4)


def test_the_same_holds_with_the_narrower_tiles_of_other_cpus(yunet, tmp_path):
    test = f"{__file__}::{test_every_cell_is_onnx_runtimes_at_any_size.__name__}"
    plain_cpu = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", test], env=plain_cpu, capture_output=True, text=True
    )
    assert "1 passed" in run.stdout, run.stdout


def narrower(graph):
    weights = next(tensor for tensor in graph.initializer if list(tensor.dims) == [64, 32, 1, 1])
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights)[:, :16], weights.name))


def dilated(graph):
    next(attribute for attribute in graph.node[3].attribute if attribute.name == "dilations").ints[:] = [2, 2]


def other_activation(graph):
    graph.node[4].op_type = "Tanh"


def circular(graph):
    graph.node[0].input[0] = graph.node[4].output[0]


@pytest.mark.parametrize("change", [narrower, dilated, other_activation, circular])
def test_a_graph_that_the_kernels_would_get_wrong_is_refused(yunet, change):
    change((model := onnx.load(yunet)).graph)
    with pytest.raises(OneShotError, match=r"given\.onnx: not a YuNet detector"):
        CpuDetector(model.SerializeToString(), "given.onnx")
