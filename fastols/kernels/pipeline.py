"""Numba's compiler, less the work that kernels do not need.

Numba optimises every function and turns it into machine code, then does both again in each caller.
Here a routine is only translated, once for each signature, and a kernel is optimised as a whole.
Nothing of Numba's is patched, so other code in the process is compiled as it always was.
"""

import copy
import gc
from collections.abc import Callable
from functools import cache
from types import CodeType
from typing import Any

import numba
from llvmlite import binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import IRLegalization, NativeLowering, NopythonRewrites
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global
from numba.core.untyped_passes import InlineClosureLikes

from fastols.kernels.lowering import Lowering
from fastols.kernels.processors import level_codegen

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


class _Library(JITCodeLibrary):
    """Compiled code whose functions get only a few quick passes."""

    def _optimize_functions(self, module: Any) -> None:
        """Move variables from the stack to registers, which leaves far less to link and inline."""
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self.codegen._pass_builder())


class _RoutineLibrary(_Library):
    """The code of a routine, which is optimised only as part of a kernel."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(_Library):
    """The code of a kernel, whose bitcode is kept for other processors."""

    def _optimize_final_module(self) -> None:
        self._portable = self._final_module.as_bitcode()
        _optimised(self._final_module, self.codegen)

    def for_level(self, level: str) -> tuple[Any, Any]:
        """LLVM's machine for a level of processors, and the kernel as optimised for that."""
        codegen = level_codegen(level)
        return codegen._tm, _optimised(llvm.parse_bitcode(self._portable), codegen)


def _optimised(module: Any, codegen: Any) -> Any:
    passes, builder = codegen._module_pass_manager()
    passes.run(module, builder)
    return module


@cache
def _remembering(typing: Any) -> Any:
    """A view of Numba's typing context that works out each call's signature only once."""
    known: dict[Any, Any] = {}

    def resolve(function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or isinstance(function, str):  # A text stands for indexing with a constant.
            return typing.resolve_function_type(function, arguments, keywords)
        if known.get(call := (function, *arguments)) is None:
            known[call] = typing.resolve_function_type(function, arguments, keywords)
        return known[call]

    view = copy.copy(typing)
    view.resolve_function_type = resolve
    return view


class _Compiler(Compiler):
    """Numba's compiler, less the passes that kernels do not need."""

    library: type[_Library]

    def define_pipelines(self) -> Any:
        state, (manager,) = self.state, super().define_pipelines()
        state.typingctx = state.metadata["typing"] = _remembering(state.typingctx)
        state.library = self.library(state.targetctx.codegen(), state.func_id.func_name)
        state.library.enable_object_caching()
        # These fuse expressions of whole arrays, and free variables: kernels allocate nothing.
        needless = {NopythonRewrites, IRLegalization}
        if not any(isinstance(constant, CodeType) for constant in state.func_id.code.co_consts):
            needless.add(InlineClosureLikes)
        manager.passes = [
            (Lowering if step is NativeLowering else step, purpose)
            for step, purpose in manager.passes
            if step not in needless
        ]
        manager.finalize()
        return [manager]


class _KernelCompiler(_Compiler):
    """The compiler of kernels, which Python calls."""

    library = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        """Compile with the garbage collector paused, or it scans the growing heap again and again."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class _RoutineCompiler(_Compiler):
    """The compiler of routines, which need no machine code of their own."""

    library = _RoutineLibrary

    def define_pipelines(self) -> Any:
        self.state.flags.no_compile = True
        return super().define_pipelines()


def new_dispatcher(function: Callable[..., Any]) -> Any:
    """What Python calls to run a function as a kernel."""
    return numba.njit(nogil=True, pipeline_class=_KernelCompiler, **_OPTIONS)(function)


def register_routine(function: Callable[..., Any]) -> None:
    """Have calls of a function from compiled code inlined."""

    @cache
    def compiler() -> Any:
        options = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
        return numba.njit(pipeline_class=_RoutineCompiler, **options)(function)._compiler

    @cache
    def described(arguments: tuple[Any, ...]) -> Any:
        """Compile for some types, and keep only what a caller needs."""
        result = compiler().compile(arguments, None)
        result.target_context.insert_user_function(result.fndesc, result.fndesc, [result.library])
        result.fndesc.typemap = result.fndesc.calltypes = None
        return result.fndesc

    class Template(AbstractTemplate):
        key, prefer_literal = staticmethod(function), False

        def generic(self, arguments: Any, keywords: Any) -> Any:
            parameters, arguments = compiler().fold_argument_types(arguments, keywords)
            returned = described(tuple(arguments)).restype
            return Signature(returned, tuple(arguments), None, parameters)

        def get_impl_key(self, signature: Any) -> Any:
            return described(signature.args)

    infer_global(function, numba.types.Function(Template))
