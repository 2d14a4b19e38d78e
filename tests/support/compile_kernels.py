"""Compiles each Triton kernel for a GPU that need not be here, by launching it through a stand-in driver."""

import sys

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from oneshot_dist.nn import softmax_triton, warp, yunet_triton
from oneshot_dist.nn.head import HeadSettings, ShardedHead
from oneshot_dist.nn.losses import Margin
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.ntuple import distance_triton


class AbsentGpu:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


def compile_only(kernel, *arguments, grid, warmup, **settings):
    if "TUPLES" in kernel.arg_names:
        arguments = (*arguments[:-1], True)  # with the inline assembly
    compiled = run(kernel, *arguments, grid=grid, warmup=True, **settings)
    print(compiled.name, compiled.metadata.shared, len(compiled.asm["cubin"]))


triton.runtime.driver.set_active(AbsentGpu())
run, triton.JITFunction.run = triton.JITFunction.run, compile_only
for settings in (HeadSettings(), HeadSettings(margin=Margin(64, 0.5), bf16_momentum=True)):
    head = ShardedHead(torch.randn(300, 512), 300, Ranks(), settings, softmax_triton.softmax_step)
    head.rows = head.rows._replace(operands=head.rows.weights.bfloat16())
    head.step(torch.randn(256, 512), torch.zeros(256, dtype=torch.long), 0.1)
stored = torch.zeros(9, 5, 128, 4, dtype=torch.uint8)
for euclidean in (False, True):
    distance_triton.tuple_distances(
        stored[:, 0],
        distance_triton.pack(stored.flatten(2), torch.arange(stored[0, 0].numel()).view(stored.shape[2:])),
        9,
        euclidean,
    )
warp.warp_fused([warp.Warp(torch.zeros(3, 8, 8, dtype=torch.uint8), np.eye(2, 3), 1)], 8, 8)
yunet_triton.Stem(torch.zeros(16, 3, 3, 3), torch.zeros(16)).fused(torch.zeros(1, 8, 8, 3, dtype=torch.uint8))
pointwise, depthwise = ((torch.zeros(64, *shape), torch.zeros(64)) for shape in ((32, 1, 1), (1, 3, 3)))
yunet_triton.SeparableUnit(pointwise, depthwise, relu=True, pool=True).fused(torch.zeros(1, 8, 8, 32).half())
