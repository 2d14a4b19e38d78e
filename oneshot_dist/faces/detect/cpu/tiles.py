"""A Numba type for one block of channels over `PIXELS` pixels, which stays in registers.

Numba's cache does not notice a change to this file: after one, touch `chain.py`.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, config, types
from numba.extending import intrinsic, models, register_model

from oneshot_dist.faces.detect.layers import LANES

_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
PIXELS = 16 if "+avx512f" in _FEATURES else 6  # as many as the registers hold
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Tile(types.Type):
    pass


_TILE = _Tile("tile")


@register_model(_Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Tile) -> None:
        super().__init__(manager, kind, ir.ArrayType(_VECTOR, PIXELS))


def _pointers(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Returns a pointer for each pixel, `step` floats apart from `start`. Nothing checks the bounds."""
    array, start, step = arguments[:3]
    first = builder.gep(context.make_array(signature.args[0])(context, builder, array).data, [start])
    return [builder.gep(first, [builder.mul(step.type(pixel), step)]) for pixel in range(PIXELS)]


def _reading(read: Callable[[Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = _pointers(context, builder, signature, arguments)
        return cgutils.pack_array(builder, [read(builder, pointer) for pointer in pointers])

    return intrinsic(lambda _, array, start, step: (_TILE(array, types.intp, types.intp), generate))


def _per_pixel(combine: Callable[..., Any], *tiles: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pixels = zip(*(cgutils.unpack_tuple(builder, tile) for tile in arguments), strict=True)
        return cgutils.pack_array(builder, [combine(builder, *vectors) for vectors in pixels])

    return _TILE(*tiles), generate


def _block(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, _VECTOR.as_pointer()), align=4)


def _one_value(builder: Any, pointer: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), builder.load(pointer), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


load = _reading(_block)
spread = _reading(_one_value)  # each pixel's one value, in all its lanes


@intrinsic
def store(_: Any, array: Any, start: Any, step: Any, tile: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = cgutils.unpack_tuple(builder, arguments[3])
        for pointer, vector in zip(_pointers(context, builder, signature, arguments), vectors, strict=True):
            builder.store(vector, builder.bitcast(pointer, _VECTOR.as_pointer()), align=4)

    return types.none(array, types.intp, types.intp, tile), generate


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, total: Any) -> Any:
    def combine(builder: Any, a: Any, b: Any, total: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=["contract"]), total, flags=["contract"])

    return _per_pixel(combine, a, b, total)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    return _per_pixel(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), a, b)
