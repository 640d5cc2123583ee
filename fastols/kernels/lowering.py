"""Numba's translation to LLVM, with short cuts for what kernels consist of: operators and elements.

Numba types each operator afresh, up to five times, and copies an array's description to the stack
for each element that is read. The machine code is the same without either.
"""

import operator
from typing import Any

from numba import config, types
from numba.core import cgutils
from numba.core.compiler_machinery import register_pass
from numba.core.cpu import CPUContext
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.np.arrayobj import fix_integer_index, load_item, store_item


class _Context(CPUContext):
    """Numba's target context, without needless reloading of its registries."""

    def get_function(self, function: Any, signature: Any, _firstcall: bool = True) -> Any:
        # Each use of an array looks for this hook, and each miss would reload all the registries.
        reload = _firstcall and function != "__array__"
        return super().get_function(function, signature, reload)


class _Lower(Lower):
    """Numba's lowering, with shorter ways for operators and indexing."""

    def init(self) -> None:
        super().init()
        self.context.__class__ = _Context  # The context is this function's own copy.

    def lower_binop(self, result: Any, expression: Any, function: Any) -> Any:
        if function in (operator.pow, operator.ipow):  # A constant power has code of its own.
            return super().lower_binop(result, expression, function)
        kinds, typing = self.fndesc.calltypes[expression].args, self.metadata["typing"]
        signature = typing.resolve_function_type(function, kinds, {})
        emit = self.context.get_function(typing.resolve_value_type(function), signature)
        value = emit(
            self.builder, tuple(map(self._cast_var, (expression.lhs, expression.rhs), kinds))
        )
        return self.context.cast(self.builder, value, signature.return_type, result)

    def lower_getitem(
        self, result: Any, expression: Any, array: Any, index: Any, signature: Any
    ) -> Any:
        if not _is_element(*signature.args):
            return super().lower_getitem(result, expression, array, index, signature)
        pointer = self._element(array, index, signature)
        value = load_item(self.context, self.builder, signature.args[0], pointer)
        return self.context.cast(self.builder, value, signature.args[0].dtype, result)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        kind, index_kind, _ = signature.args
        if not _is_element(kind, index_kind):
            return super().lower_setitem(array, index, value, signature)
        pointer = self._element(array, index, signature)
        item = self._cast_var(value, kind.dtype)
        return store_item(self.context, self.builder, kind, item, pointer)

    def _element(self, array: Any, index: Any, signature: Any) -> Any:
        """The pointer to one element of an array."""
        context, builder, (kind, index_kind, *_) = self.context, self.builder, signature.args
        model, fields = context.data_model_manager[kind], self._cast_var(array, kind)
        data, shape, strides = (model.get(builder, fields, f) for f in ("data", "shape", "strides"))
        shape, strides = (
            cgutils.unpack_tuple(builder, shape),
            cgutils.unpack_tuple(builder, strides),
        )
        given = self._cast_var(index, index_kind)
        several = isinstance(index_kind, types.BaseTuple)
        places = cgutils.unpack_tuple(builder, given) if several else [given]
        axes = zip(_by_axis(index_kind), places, shape, strict=True)
        places = [fix_integer_index(context, builder, *axis) for axis in axes]
        return cgutils.get_item_pointer2(
            context, builder, data, shape, strides, kind.layout, places
        )


def _by_axis(index: Any) -> list[Any]:
    return list(index) if isinstance(index, types.BaseTuple) else [index]


def _is_element(array: Any, index: Any) -> bool:
    """Whether these types name a single element, whose bounds are not to be checked."""
    if config.BOUNDSCHECK or not isinstance(array, types.Array):
        return False
    return [isinstance(one, types.Integer) for one in _by_axis(index)] == [True] * array.ndim


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(NativeLowering):
    """The pass that stands in for Numba's own."""

    _name = "fastols_lowering"
    lowering_class = _Lower
