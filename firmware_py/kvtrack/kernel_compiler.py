"""Compiles a kernel and all that it calls as one piece of machine code.

Left alone, Numba gives every function a Python wrapper, optimises it and makes machine code of it, and then does the
last two again in each caller, at every level. Here each function is only translated to LLVM's language, once, as a
*part*. A kernel that Python calls is a wrapper linked with its parts, and only that *whole* is optimised and cached.
"""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

from llvmlite import binding as llvm
from numba.core import compiler, ir, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_machinery import AnalysisPass, register_pass
from numba.core.registry import CPUDispatcher
from numba.core.typed_passes import AnnotateTypes, NopythonRewrites
from numba.core.types.misc import unliteral
from numba.core.untyped_passes import InlineClosureLikes

from kvtrack import compile_notice

_OPTIONS = {
    "nopython": True,
    "error_model": "numpy",
    # Everything that lets loops vectorise, but not the promise of no NaN: NaN means "not seen".
    "fastmath": {"contract", "reassoc", "arcp", "nsz", "afn"},
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_FOR_ARRAY_EXPRESSIONS_AND_CLOSURES = (NopythonRewrites, InlineClosureLikes)
"""Kernels are plain loops, so these passes would only take time."""
_NUMBA_NAMES, _WRAPPER_NAMES = "_ZN", "_ZN7cpython"


class Kernel(CPUDispatcher):  # type: ignore[misc]
    """What Python calls. To another kernel it appears as its part."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions=_OPTIONS)
        self._part = _Part(function, targetoptions=_OPTIONS, pipeline_class=_PartCompiler)
        self._compiler.compile = self._compile_whole
        self.typingctx._remove_global(self)
        self.typingctx.insert_global(self, self._numba_type_)

    @property
    def _numba_type_(self) -> Any:
        return self._part._type

    def _compile_whole(self, arguments: tuple[Any, ...], _: None) -> Any:
        compile_notice.give()
        with _collector_paused(), _signatures_remembered():
            self._part.compile(arguments)
            part = self._part.overloads[tuple(arguments)]
            context = _counting(part.target_context, _holds_memory(part.target_context, part.signature.return_type))
            whole = _WholeLibrary(context.codegen(), part.library.name)
            whole.enable_object_caching()
            whole.add_linking_library(part.library)
            with context.push_code_library(whole):
                context.create_cpython_wrapper(whole, part.fndesc, part.environment, part.call_helper, release_gil=True)
            entry_point = context.get_executable(whole, part.fndesc, part.environment)
        return part._replace(library=whole, entry_point=entry_point, metadata={})


class _Part(CPUDispatcher):  # type: ignore[misc]
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Numba would make a version for each constant that is passed. The optimiser gets as much from one."""
        return super().get_call_template(tuple(map(unliteral, args)), kws)

    def add_overload(self, compiled: Any) -> None:
        self.overloads[tuple(compiled.signature.args)] = compiled


class _PartCompiler(compiler.CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.passes = [entry for entry in passes.passes if entry[0] not in _FOR_ARRAY_EXPRESSIONS_AND_CLOSURES]
        passes.add_pass_after(_CountOnlyIfNeeded, AnnotateTypes)
        passes.finalize()
        return [passes]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.library, state.flags.no_compile = _PartLibrary(state.targetctx.codegen(), function.__name__), True
        part = super().compile_extra(function)
        state.targetctx.insert_user_function(part.fndesc, part.fndesc, [part.library])
        return part._replace(entry_point=part.fndesc)  # callers use it only as a key


@register_pass(mutates_CFG=False, analysis_only=True)
class _CountOnlyIfNeeded(AnalysisPass):  # type: ignore[misc]
    """Counting references to arrays is much of a kernel's code. One that only borrows its arrays needs none of it."""

    _name = "count_only_if_needed"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        statements = (statement for block in state.func_ir.blocks.values() for statement in block.body)
        owns = _holds_memory(state.targetctx, state.return_type) or any(_may_allocate(state, s) for s in statements)
        state.targetctx = _counting(state.targetctx, owns)
        return False


def _may_allocate(state: Any, statement: Any) -> bool:
    def holds_memory(variable: Any) -> bool:
        return _holds_memory(state.targetctx, state.typemap[variable.name])

    if isinstance(statement, ir.SetItem | ir.StaticSetItem | ir.SetAttr):
        return holds_memory(statement.value)  # it is copied first if the two overlap
    if not (isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr)):
        return False
    if statement.value.op in ("getattr", "getitem", "static_getitem"):  # a view, unless an array is the index
        return any(map(holds_memory, statement.value.list_vars()[1:]))
    return statement.value.op not in ("build_tuple", "exhaust_iter") and holds_memory(statement.target)


def _holds_memory(context: Any, kind: Any) -> bool:
    return bool(context.data_model_manager[kind].contains_nrt_meminfo())


def _counting(context: Any, references: bool) -> Any:
    context = context.subtarget(enable_nrt=references)
    vars(context).pop("nrt", None)  # made anew, so that without counting any allocation is a compile error
    return context


class _PartLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Only enough to shrink it, since it may be linked into several wholes."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes = llvm.create_new_function_pass_manager()
                passes.add_sroa_pass()
                passes.add_simplify_cfg_pass()
                passes.run(function, self._codegen._pass_builder())

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class _WholeLibrary(_PartLibrary):
    def finalize(self) -> None:
        needed = self._linking_libraries
        for library in needed:  # which grows meanwhile, each part before the parts that it calls
            if isinstance(library, _PartLibrary):
                needed += [called for called in dict.fromkeys(library._linking_libraries) if called not in needed]
        JITCodeLibrary.finalize(self)

    def _optimize_final_module(self) -> None:
        # A public function could bind to another whole's copy, which rounds differently, according to which was loaded
        # first. A record would then not replay to the same numbers.
        for function in self._final_module.functions:
            name = function.name
            if name.startswith(_NUMBA_NAMES) and not name.startswith(_WRAPPER_NAMES) and not function.is_declaration:
                function.linkage = "internal"
        # Unrolling, and the highest level, would cost seconds of compiling and gain a frame about a microsecond.
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization, tuning.slp_vectorization, tuning.loop_unrolling = True, False, False
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


_signatures: dict[tuple[Any, ...], Any] = {}


@contextlib.contextmanager
def _signatures_remembered() -> Iterator[None]:
    """Numba tries every template of `+` or `[]` afresh wherever it meets one, and the same types give the same."""
    patched: Any = types.Function
    resolve = patched.get_call_type

    def remembered(function: Any, context: Any, args: Any, kws: Any) -> Any:
        if (key := (function, *args, *dict(kws).items())) not in _signatures:
            _signatures[key] = resolve(function, context, args, kws)
        return _signatures[key]

    patched.get_call_type = remembered
    try:
        yield
    finally:
        patched.get_call_type = resolve


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """The compiler makes millions of objects and keeps most, so looking for garbage among them is time lost."""
    thresholds = gc.get_threshold()
    gc.set_threshold(0)  # not `disable`, which tells the service to collect after each send
    try:
        yield
    finally:
        if gc.isenabled() and not gc.get_freeze_count():  # moves them all to the oldest generation, unexamined
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(*thresholds)
