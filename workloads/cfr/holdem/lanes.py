"""Four doubles in a register, for numba kernels. A contiguous row holds groups of four. No bounds are checked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 4

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Doubles(types.Type):
    pass


@register_model(_Doubles)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Doubles) -> None:
        super().__init__(manager, kind, _VECTOR)


_GROUP, _ROW = _Doubles("four doubles"), types.float64[::1]


def _place(context: Any, builder: Any, row: Any, group: Any) -> Any:
    data = context.make_array(_ROW)(context, builder, row).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [group])


@intrinsic
def load(typing: Any, row: Any, group: Any) -> Any:
    return _GROUP(_ROW, types.uint64), lambda context, builder, _, args: builder.load(
        _place(context, builder, *args), align=8
    )


@intrinsic
def store(typing: Any, row: Any, group: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        builder.store(args[2], _place(context, builder, *args[:2]), align=8)

    return types.void(_ROW, types.uint64, _GROUP), emit


def _lane_by_lane(instruction: str) -> Any:
    def typed(typing: Any, left: Any, right: Any) -> Any:
        return _GROUP(_GROUP, _GROUP), lambda context, builder, _, args: getattr(builder, instruction)(*args)

    return intrinsic(typed)


add, subtract, multiply = map(_lane_by_lane, ("fadd", "fsub", "fmul"))
