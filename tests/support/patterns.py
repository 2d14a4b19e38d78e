"""People who are colour patterns, and a small ONNX embedder that tells them apart without training."""

import pickle

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from oneshot_dist.files.images import encode_crop

SIZE = 32


def pattern(person, photo):
    half = np.random.default_rng([person, 0]).uniform(30, 225, (8, 4, 3))
    cells = np.hstack([half, half[:, ::-1]]) + np.random.default_rng([person, photo + 1]).normal(
        0, 12, (8, 8, 3)
    )
    return cells.clip(0, 255).astype(np.uint8).repeat(SIZE // 8, 0).repeat(SIZE // 8, 1)


def save_pattern(file, person, photo):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pattern(person, photo)).save(file, "PNG")
    return file


def save_pairs(file):
    """An InsightFace .bin of 40 pairs of people whom no gallery holds."""
    images = [
        encode_crop(pattern(500 + pair + side * (pair % 2) * 99, side))
        for pair in range(40)
        for side in (0, 1)
    ]
    file.write_bytes(pickle.dumps((images, [pair % 2 == 0 for pair in range(40)])))
    return file


def pooling_embedder(batch="N", scales_inside=True):
    """With a fixed batch it also lists its weights as inputs, as the hub's SFace does."""
    nodes = [
        helper.make_node(
            "AveragePool",
            ["centred" if scales_inside else "data"],
            ["cells"],
            kernel_shape=[4, 4],
            strides=[4, 4],
        ),
        helper.make_node("Flatten", ["cells"], ["features"]),
    ]
    inputs, weights = [helper.make_tensor_value_info("data", TensorProto.FLOAT, [batch, 3, SIZE, SIZE])], []
    if scales_inside:
        nodes.insert(0, helper.make_node("Sub", ["data", "middle"], ["centred"]))
        weights.append(numpy_helper.from_array(np.array([127.5], np.float32), "middle"))
        if batch != "N":
            inputs.append(helper.make_tensor_value_info("middle", TensorProto.FLOAT, [1]))
    output = helper.make_tensor_value_info("features", TensorProto.FLOAT, [batch, 192])
    graph = helper.make_graph(nodes, "pooling", inputs, [output], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    onnx.checker.check_model(model)
    return model.SerializeToString()


def turned_embedder(dims):
    """The pattern embedder, turned into another number of dimensions."""
    model = onnx.load_from_string(pooling_embedder())
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((512, 512)))[0][:192, :dims].astype(
        np.float32
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(turn, "turn"))
    model.graph.node.append(onnx.helper.make_node("MatMul", ["features", "turn"], ["wide"]))
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("wide", onnx.TensorProto.FLOAT, ["N", dims])
    )
    return model.SerializeToString()
