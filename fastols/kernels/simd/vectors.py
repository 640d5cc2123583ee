"""A Numba type for eight doubles, which LLVM maps to whatever registers the processor has.

Arithmetic and comparisons work lane by lane, and a plain number stands for eight copies of
itself. ``where``, ``sqrt`` and the like take plain numbers too, so one routine can serve for one
model or for eight at once.
"""

import ctypes
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastols.kernels.compiler import Floats

LANES = 8
Vector = Any  # For annotations: these types exist only inside compiled code.
Vectors = Any  # An array of them.

_DOUBLE, _WORD, _INT, _BIT = ir.DoubleType(), ir.IntType(64), ir.IntType(32), ir.IntType(1)
_DOUBLES, _WORDS, _BITS = (ir.VectorType(lane, LANES) for lane in (_DOUBLE, _WORD, _BIT))


class _Lanes(types.Type):
    """Numba's type for eight lanes: a vector of doubles, or a mask."""


_vector, _mask = _Lanes("vector"), _Lanes("mask")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    """How LLVM holds a vector or a mask."""

    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, _DOUBLES if lanes == _vector else _BITS)


def aligned(*shape: int) -> Floats:
    """Zeroed scratch space that starts on a cache line."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES)
    skip = -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) // 8 % LANES
    return spare[skip : skip + size].reshape(shape)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _shuffle(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, LANES)(lanes))


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, _INT(0)), [0] * LANES)


def _operands(context: Any, builder: Any, kinds: Any, values: Any, wide: bool) -> list[Any]:
    """Numbers become doubles, and beside a vector or a mask every scalar is broadcast."""
    operands = []
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, types.Number):
            value = context.cast(builder, value, kind, types.float64)
        operands.append(
            value if isinstance(kind, _Lanes) or not wide else _broadcast(builder, value)
        )
    return operands


def _is_wide(*kinds: Any) -> bool:
    return any(isinstance(kind, _Lanes) for kind in kinds)


def _define_operator(function: Any, result: _Lanes, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda context: lambda a, b: result if _is_wide(a, b) else None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, values, wide=True))

    for scalar in (types.Number, types.Boolean):
        lower_builtin(function, _Lanes, scalar)(lower_builtin(function, scalar, _Lanes)(lower))
    lower_builtin(function, _Lanes, _Lanes)(lower)


for _name, _method in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _name), getattr(operator, "i" + _name)):
        _define_operator(_function, _vector, getattr(ir.IRBuilder, _method))
for _name, _method in {"and_": "and_", "iand": "and_", "or_": "or_", "ior": "or_"}.items():
    _define_operator(getattr(operator, _name), _mask, getattr(ir.IRBuilder, _method))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_operator(
        getattr(operator, _name), _mask, lambda b, x, y, s=_symbol: b.fcmp_ordered(s, x, y)
    )
_define_operator(operator.ne, _mask, lambda builder, x, y: builder.fcmp_unordered("!=", x, y))


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code of a function of doubles, which is wide if any argument is."""
    wide = _is_wide(*kinds)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, values, wide))

    return (_vector if wide else types.float64)(*kinds), generate


def _llvm(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        kind = operands[0].type
        suffix = f"v{LANES}f64" if kind == _DOUBLES else "f64"
        return _call(builder, f"llvm.{name}.{suffix}", kind, *operands)

    return emit


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _bits(builder: Any, value: Any) -> tuple[Any, Callable[[int], Any]]:
    """A value's bit pattern, and a maker of integer constants of its shape."""
    if value.type == _DOUBLE:
        return builder.bitcast(value, _WORD), _WORD
    return builder.bitcast(value, _WORDS), lambda constant: _WORDS([constant] * LANES)


@intrinsic
def splat(context: Any, x: Any) -> Any:
    """A vector with a number in every lane. A vector stays as it is."""
    return _vector(x), lambda c, b, s, values: _operands(c, b, s.args, values, wide=True)[0]


@intrinsic
def where(context: Any, condition: Any, a: Any, b: Any) -> Any:
    """``a`` in the lanes where a condition holds, and ``b`` in the others."""
    return _lanewise(ir.IRBuilder.select, condition, a, b)


@intrinsic
def muladd(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, fused where that is fast."""
    return _lanewise(_llvm("fmuladd"), a, b, c)


@intrinsic
def fused(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, always with one rounding."""
    return _lanewise(_llvm("fma"), a, b, c)


@intrinsic
def sqrt(context: Any, x: Any) -> Any:
    """The square root of each lane."""
    return _lanewise(_llvm("sqrt"), x)


@intrinsic
def magnitude(context: Any, x: Any) -> Any:
    """The absolute value of each lane."""
    return _lanewise(_llvm("fabs"), x)


@intrinsic
def minimum(context: Any, a: Any, b: Any) -> Any:
    """The smaller, or ``b`` if either is NaN."""
    return _lanewise(_smaller, a, b)


@intrinsic
def maximum(context: Any, a: Any, b: Any) -> Any:
    """The larger, or ``b`` if either is NaN."""
    return _lanewise(_larger, a, b)


@intrinsic
def unit(context: Any, x: Any) -> Any:
    """The power of two that scales |x| into [1, 2) exactly; 2¹⁰²³ for zero."""

    def emit(builder: Any, value: Any) -> Any:
        bits, constant = _bits(builder, value)
        power = builder.sub(constant(0x7FE << 52), builder.and_(bits, constant(0x7FF << 52)))
        return builder.bitcast(power, value.type)

    return _lanewise(emit, x)


@intrinsic
def exponent(context: Any, x: Any) -> Any:
    """The e for which ``unit(x)`` is 2⁻ᵉ, for positive x."""

    def emit(builder: Any, value: Any) -> Any:
        bits, constant = _bits(builder, value)
        return builder.sitofp(
            builder.sub(builder.lshr(bits, constant(52)), constant(1023)), value.type
        )

    return _lanewise(emit, x)


@intrinsic
def power_of_two(context: Any, e: Any) -> Any:
    """2ᵉ, for whole e from −1022 to 1023."""

    def emit(builder: Any, value: Any) -> Any:
        bits, constant = _bits(builder, value)
        biased = builder.add(builder.fptosi(value, bits.type), constant(1023))
        return builder.bitcast(builder.shl(biased, constant(52)), value.type)

    return _lanewise(emit, e)


@intrinsic
def mix_hash(context: Any, digest: Any, x: Any) -> Any:
    """Mix the bits of x into a running hash, which is a bit pattern and not a number."""

    def emit(builder: Any, state: Any, value: Any) -> Any:
        bits, constant = _bits(builder, state)
        turned = builder.or_(builder.shl(bits, constant(23)), builder.lshr(bits, constant(41)))
        return builder.bitcast(builder.add(turned, _bits(builder, value)[0]), state.type)

    return _lanewise(emit, digest, x)


@intrinsic
def finish_hash(context: Any, digest: Any) -> Any:
    """A running hash as a whole number under 2³², so that sums of them are exact."""

    def emit(builder: Any, state: Any) -> Any:
        bits, constant = _bits(builder, state)
        for _ in range(2):
            bits = builder.xor(bits, builder.lshr(bits, constant(31)))
            bits = builder.mul(bits, constant(0x2545F4914F6CDD1D))
        return builder.sitofp(builder.lshr(bits, constant(32)), state.type)

    return _lanewise(emit, digest)


def _reduction(combine: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, half = values[0], LANES // 2
        while half:
            upper = _shuffle(builder, vector, [(lane + half) % LANES for lane in range(LANES)])
            vector, half = combine(builder, vector, upper), half // 2
        return builder.extract_element(vector, _INT(0))

    return intrinsic(lambda context, vector: (types.float64(_vector), generate))


total = _reduction(ir.IRBuilder.fadd)
product = _reduction(ir.IRBuilder.fmul)
smallest = _reduction(_smaller)
largest = _reduction(_larger)


def _exchange(builder: Any, a: Any, b: Any, step: int) -> list[Any]:
    """The even runs of ``step`` lanes, from a and b in turn; and the odd runs."""
    even = [k + (LANES - step) * (k // step % 2) for k in range(LANES)]
    masks = (ir.VectorType(_INT, LANES)([k + skip for k in even]) for skip in (0, step))
    return [builder.shuffle_vector(a, b, mask) for mask in masks]


@intrinsic
def four_totals(context: Any, vectors: Any) -> Any:
    """The totals of four vectors: half the work of taking each by itself."""
    result = types.UniTuple(types.float64, 4)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def halve(a: Any, b: Any, step: int) -> Any:
            return builder.fadd(*_exchange(builder, a, b, step))

        a, b, c, d = cgutils.unpack_tuple(builder, values[0])
        halves = halve(halve(a, b, 1), halve(c, d, 1), 2)
        totals = halve(halves, halves, 4)
        picked = [builder.extract_element(totals, _INT(k)) for k in range(4)]
        return context.make_tuple(builder, result, picked)

    return result(types.UniTuple(_vector, 4)), generate


@intrinsic
def pick(context: Any, vector: Any, lane: Any) -> Any:
    """The double in one lane."""
    signature = types.float64(_vector, types.int64)
    return signature, lambda c, builder, s, values: builder.extract_element(*values)


@intrinsic
def lane_numbers(context: Any) -> Any:
    """The vector of 0 to 7."""
    return _vector(), lambda *_: _DOUBLES(list(range(LANES)))


@intrinsic
def anywhere(context: Any, condition: Any) -> Any:
    """Whether a condition holds in any lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if condition != _mask:
            return values[0]
        packed = builder.bitcast(values[0], ir.IntType(LANES))
        return builder.icmp_unsigned("!=", packed, packed.type(0))

    return types.boolean(condition), generate


@intrinsic
def first_lanes(context: Any, count: Any) -> Any:
    """The mask of the lanes below ``count``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.icmp_signed("<", _WORDS(list(range(LANES))), _broadcast(builder, values[0]))

    return _mask(types.int64), generate


def _pointer(builder: Any, address: Any, index: Any) -> Any:
    return builder.inttoptr(
        builder.add(address, builder.shl(index, _WORD(3))), _DOUBLES.as_pointer()
    )


@intrinsic
def load(context: Any, address: Any, index: Any, mask: Any) -> Any:
    """The doubles from ``index`` on at an address. Lanes outside the mask are zero, and not read."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = _pointer(builder, *values[:2]), _INT(1), values[2], _DOUBLES(None)
        return _call(builder, f"llvm.masked.load.v{LANES}f64.p0", _DOUBLES, *arguments)

    return _vector(types.int64, types.int64, _mask), generate


@intrinsic
def store(context: Any, address: Any, index: Any, mask: Any, vector: Any) -> Any:
    """Write the lanes that a mask chooses, from an address's double ``index`` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = values[3], _pointer(builder, *values[:2]), _INT(1), values[2]
        _call(builder, f"llvm.masked.store.v{LANES}f64.p0", ir.VoidType(), *arguments)

    return types.void(types.int64, types.int64, _mask, _vector), generate


@intrinsic
def prefetch(context: Any, address: Any, index: Any) -> Any:
    """Start to bring an address's double ``index`` into the cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = _pointer(builder, *values), _INT(0), _INT(2), _INT(1)  # To read, into L2.
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)

    return types.void(types.int64, types.int64), generate


def _viewed(array: Any, wide: bool) -> tuple[Any, Callable[..., Any]]:
    """The type and code of an array's view as vectors, if it is to be ``wide`` and is not yet."""
    if not wide or _is_wide(array.dtype):
        return array, lambda c, b, s, values: values[0]
    result = types.Array(_vector, array.ndim, "C", aligned=False)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        doubles = context.make_array(array)(context, builder, values[0])
        *shape, last = cgutils.unpack_tuple(builder, doubles.shape)
        *strides, _ = cgutils.unpack_tuple(builder, doubles.strides)
        view = context.make_array(result)(context, builder)
        context.populate_array(
            view,
            data=builder.bitcast(doubles.data, view.data.type),
            shape=[*shape, builder.udiv(last, _WORD(LANES))],
            strides=[*strides, _WORD(8 * LANES)],
            itemsize=_WORD(8 * LANES),
            meminfo=None,
        )
        return view._getvalue()

    return result, generate


@intrinsic
def as_vectors(context: Any, array: Any) -> Any:
    """View contiguous doubles as vectors along their last axis."""
    result, generate = _viewed(array, wide=True)
    return result(array), generate


@intrinsic
def view(context: Any, array: Any, like: Any) -> Any:
    """``as_vectors`` if ``like`` is a vector, else the array itself."""
    result, generate = _viewed(array, _is_wide(like))
    return result(array, like), generate


@intrinsic
def address_of(context: Any, array: Any) -> Any:
    """Where an array's first value is in memory."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, _WORD)

    return types.int64(array), generate


@intrinsic
def transposed(context: Any, vectors: Any) -> Any:
    """Eight vectors, taken as the rows of a matrix, as its columns."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = cgutils.unpack_tuple(builder, values[0])
        for step in (1, 2, 4):
            for k in (k for k in range(LANES) if not k & step):
                rows[k], rows[k + step] = _exchange(builder, rows[k], rows[k + step], step)
        return context.make_tuple(builder, vectors, rows)

    return vectors(vectors), generate


@intrinsic
def by_layout(context: Any, like: Any, along: Any, across: Any) -> Any:
    """``across`` if ``like`` is a vector or an array of them, else ``along``. Costs nothing."""
    chosen = 2 if _is_wide(getattr(like, "dtype", like)) else 1
    kinds = [types.unliteral(kind) for kind in (like, along, across)]
    return kinds[chosen](*kinds), lambda c, b, s, values: values[chosen]
