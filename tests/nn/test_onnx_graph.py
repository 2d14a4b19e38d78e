import numpy as np
import onnx.parser
import pytest
import torch

from oneshot_dist.faces.onnx.embedder import OnnxEmbedder
from oneshot_dist.faces.onnx.loading import open_session, parse_onnx
from oneshot_dist.nn.iresnet import IResNet
from oneshot_dist.nn.onnx_graph import TorchGraph, UnsupportedGraphError
from oneshot_dist.nn.resnet import ResNet
from oneshot_dist.nn.to_onnx import export_network
from oneshot_dist.recognize.embedder import Embedder
from tests.support.onnx_embedders import adaface_shaped

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def assert_runs_as_onnx_runtime_does(data, size):
    model, pixels = parse_onnx(data, ""), 255 * torch.rand(1, 3, size, size, generator=torch.manual_seed(0))
    expected = open_session(model, "", 1).run(None, {model.graph.input[0].name: pixels.numpy()})
    for found, wanted in zip(TorchGraph(model, DEVICE)(pixels.to(DEVICE)), expected, strict=True):
        np.testing.assert_allclose(
            found.cpu(), wanted, atol=(1e-2 if DEVICE == "cuda" else 1e-4) * np.abs(wanted).max() + 1e-6
        )


def test_sface(assets):
    assert_runs_as_onnx_runtime_does((assets / "models/sface.onnx").read_bytes(), 112)


@pytest.mark.parametrize(
    "network", [lambda: IResNet(18, 4, 32), lambda: ResNet(18, 4)], ids=["iresnet", "resnet"]
)
def test_networks_as_pytorch_exports_them(network):
    assert_runs_as_onnx_runtime_does(export_network(network(), 32), 32)


def test_a_graph_with_no_translation_still_embeds():
    model = onnx.parser.parse_model("""<ir_version: 7, opset_import: ["" : 13]>
        g (float[N, 3, 4, 4] x) => (float[N, 48] y) { flat = Flatten (x) y = Erf (flat) }""")
    with pytest.raises(UnsupportedGraphError, match="Erf"):
        TorchGraph(model, DEVICE)
    embedder = Embedder.of_onnx(OnnxEmbedder(model.SerializeToString(), ""), 4, "", DEVICE)
    torch.testing.assert_close(embedder(np.full((3, 4, 4, 3), 255, np.uint8)).cpu(), torch.ones(3, 48).erf())


@pytest.mark.parametrize("slopes", ["float[1] s = {0.5}", "float[2, 1, 1] s = {-2, 0.25}"])
@pytest.mark.parametrize("ending", ["Identity (bent)", "Add (bent, mixed)"])
def test_prelu_overwrites_only_what_nothing_else_reads(slopes, ending):
    model = onnx.parser.parse_model(f"""<ir_version: 7, opset_import: ["" : 13]>
        g (float[N, 3, 4, 4] x) => (float[N, 2, 4, 4] y)
        <float[2, 3, 1, 1] w = {{1, -1, 0, 0, 1, -1}}, {slopes}> {{
            same = Identity (x)
            mixed = Conv <kernel_shape = [1, 1]> (same, w)
            bent = PRelu (mixed, s)
            y = {ending}
        }}""")
    assert_runs_as_onnx_runtime_does(model.SerializeToString(), 4)


@pytest.mark.parametrize("opset", [11, 17, 18])
@pytest.mark.parametrize("fixed_batch", [False, True])
@pytest.mark.parametrize("uses_normalize", [False, True])
def test_adafaces_exports_are_translated_for_any_batch(opset, fixed_batch, uses_normalize):
    network, data = adaface_shaped(16, fixed_batch, opset, uses_normalize)
    pixels = torch.randn(3, 3, 16, 16)
    outputs = TorchGraph(parse_onnx(data, ""), DEVICE)(pixels.to(DEVICE))
    for found, expected in zip(outputs, network(pixels), strict=True):
        torch.testing.assert_close(found.cpu(), expected, atol=1e-2 if DEVICE == "cuda" else 1e-5, rtol=0)
