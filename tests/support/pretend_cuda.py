"""A pretend CUDA device, so that the GPU paths run with real values on a machine that has no GPU.

Every tensor really stays on the CPU. One that was moved to the device has a mark on its storage, which
its views share. It then says that it is on `cuda:0`, and CUDA's rules apply to it: it cannot be mixed
with host tensors or handed to NumPy. nvJPEG, cuDNN, NCCL and autograd are not exercised.

`python -m tests.support.pretend_cuda MODULE` runs a module with the device, in Ray's workers too.
"""

import functools
import runpy
import sys
import threading

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cuda", 0)
MIXED = "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"

# Module.to calls these, which look at devices without computing anything.
_BOOKKEEPING = ("_parse_to", "_has_compatible_shallow_copy_type", "__set__")


def is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "is_on_pretend_device", False)


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _marked(values):
    for tensor in _tensors(values):
        tensor.untyped_storage().is_on_pretend_device = True
    return values


def _require_one_device(tensors):
    """CUDA takes a host tensor beside its own only if that is a single number with no dimensions."""
    if any(map(is_on_device, tensors)) and any(each.dim() and not is_on_device(each) for each in tensors):
        raise RuntimeError(MIXED)


def _moved(tensor, to_device):
    if is_on_device(tensor) == to_device:
        return tensor
    return _marked(tensor.clone()) if to_device else tensor.clone()


def _to(tensor, *args, copy=False, **kwargs):
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    converted = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
    if is_on_device(tensor):
        _marked(converted)
    if args and isinstance(args[0], Tensor):
        return _moved(converted, is_on_device(args[0]))
    return _moved(converted, device.type == "cuda") if device else converted


def _check_indexing(tensor, index, value=None):
    """Host indices may select from the device, but not the other way round. A slice copies either way."""
    indices = _tensors(index)
    if not is_on_device(tensor) and any(is_on_device(each) for each in indices if each.dim()):
        raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
    if indices:
        _require_one_device(_tensors([tensor, value]))


class PretendCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name in _BOOKKEEPING:
            return function(*args, **kwargs)
        if name == "to":
            return _to(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return _moved(args[0], name == "cuda")

        inputs = _tensors([args, kwargs])
        from_device = any(map(is_on_device, inputs))
        if name == "__get__" and from_device:
            answers = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
            if function.__self__.__name__ in answers:
                return answers[function.__self__.__name__]
        if name in ("numpy", "__array__") and from_device:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if name in ("__getitem__", "__setitem__"):
            _check_indexing(*args)
            from_device = is_on_device(args[0])
        elif name == "copy_":
            return function(*args, **kwargs)
        else:
            _require_one_device(inputs)

        if kwargs.get("device") is None:
            outputs = function(*args, **kwargs)
            return _marked(outputs) if from_device else outputs
        to_device = torch.device(kwargs["device"]).type == "cuda"
        return _moved(function(*args, **kwargs | {"device": "cpu"}), to_device)


def as_a_kernel(function):
    """Wraps code that needs a real GPU. It sees host tensors, and so takes its path for the CPU."""

    @functools.wraps(function)
    def wrapped(*args, **kwargs):
        with torch._C.DisableTorchFunction():
            _require_one_device(_tensors([args, kwargs]))
            return _marked(function(*args, **kwargs))

    return wrapped


def install():
    """Gives this process the device for good, in all its threads."""
    import torchcodec.decoders

    from oneshot_dist.nn import warp, yunet_triton
    from oneshot_dist.ntuple import distance_numba, distance_triton

    torch.cuda.is_available = torch.cuda.is_bf16_supported = lambda *_, **__: True
    decode_jpeg = torchcodec.decoders.decode_jpeg
    torchcodec.decoders.decode_jpeg = as_a_kernel(lambda files, device, **given: decode_jpeg(files, **given))
    # Triton's interpreter is too slow for whole commands. Other tests hold the kernels to these twins.
    distance_triton.pack = as_a_kernel(distance_numba.pack)
    distance_triton.tuple_distances = as_a_kernel(distance_numba.tuple_distances)
    warp.warp_fused = as_a_kernel(warp.warp_plain)
    for layer in (yunet_triton.Stem, yunet_triton.SeparableUnit):
        layer.fused = as_a_kernel(layer.plain)

    run_thread = threading.Thread.run

    def run_with_the_device(thread):
        with PretendCuda():
            run_thread(thread)

    threading.Thread.run = run_with_the_device
    PretendCuda().__enter__()


def _start_ray_with_the_device():
    from oneshot_dist.execution.ray_compat import keep_ray_local

    keep_ray_local()
    import ray

    start = ray.init

    def start_with_a_gpu(runtime_env, **options):
        hook = {"worker_process_setup_hook": "tests.support.pretend_cuda.install"}
        return start(num_gpus=1, runtime_env=runtime_env | hook, **options)

    ray.init = start_with_a_gpu


if __name__ == "__main__":
    install()
    _start_ray_with_the_device()
    sys.argv = sys.argv[1:]
    runpy.run_module(sys.argv[0], run_name="__main__")
