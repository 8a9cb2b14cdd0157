"""Compiles functions under their digest, so that neither the disk cache nor memory can serve an edited one stale.

Numba's own cache watches one file and freezes callees at first use. Here each callee is rebuilt from its Python
source, with what its author declared and with its indices checked. A step's code can also be moved to single
precision and onto the vectorisable maths.
"""

import hashlib
import math
import operator
import random
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import compiler, ir, ir_utils, typeinfer, types
from numba.core.base import BaseContext
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.dispatcher import Dispatcher
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.core.registry import cpu_target
from numba.core.untyped_passes import LiteralPropagationSubPipelinePass, MakeFunctionToJitFunction
from numba.extending import intrinsic, overload
from numba.np.ufunc.dufunc import DUFunc

from sbi_abm.kernels import declared, maths
from sbi_abm.kernels.declared import Options
from sbi_abm.kernels.digest import Digest, Lifetime, digest
from sbi_abm.kernels.jit import ALWAYS, INLINE, SUMS, is_built_in, kernel

SPECIAL = ("exp", "log", "tanh", "expm1", "log1p")
ON_NUMBERS: dict[Callable, Callable] = {np.clip: maths.clip, np.where: maths.where}
IN_DOUBLE = ON_NUMBERS | {getattr(maths, name): getattr(np, name) for name in SPECIAL}
IN_SINGLE = ON_NUMBERS | {math.pow: maths.power, np.power: maths.power}
IN_SINGLE |= {getattr(library, name): getattr(maths, name) for library in (math, np) for name in SPECIAL}
NUMBA_DEFAULTS = {"error_model": "python", "fastmath": False}
_built: dict[Digest, Any] = {}


def cached(template: Callable, **bindings: object) -> Dispatcher:
    """`template` compiled with `bindings` as its globals, and kept on disk where that is safe and possible."""
    return _build(_copy(template, bindings), SUMS, on_disk=True)


def fresh(function: Callable, inherited: Options = NUMBA_DEFAULTS) -> Dispatcher:
    """A numba function as its source, and that of its callees, reads now. A callee inherits its caller's arithmetic."""
    return _build(function, _options(function, declared.options(function), FreshCompiler, inherited))


def as_step(function: Callable, double: bool) -> Dispatcher:
    """A scalar function, written the natural way: in single precision it is ready for a vector loop."""
    pipeline = DoubleStepCompiler if double else StepCompiler
    return _build(function, _options(function, declared.options(function), pipeline, INLINE))


def _options(function: Callable, given: Options, pipeline: type, inherited: Options) -> Options:
    """Those that the author gave, over the inherited ones."""
    options = inherited | {"boundscheck": not is_built_in(function)} | given | ALWAYS
    options["parallel"] = False  # paths already fill the cores, and numba's own threads neither nest nor repeat
    options["no_cfunc_wrapper"] = is_built_in(function)  # a user's may be held in a tuple or a list of functions
    if declared.signatures(function) or "locals" in given:  # its author chose its types
        pipeline = DoubleStepCompiler if pipeline is StepCompiler else pipeline
        options.pop("inline", None)
    if pipeline is not FreshCompiler and options["fastmath"]:  # more would let a diverged path come out finite
        options["fastmath"] = INLINE["fastmath"]
    return options | {"pipeline_class": pipeline}


def _copy(function: Callable, bindings: dict[str, object]) -> FunctionType:
    source = declared.source(function)
    # A cached function imports its module by name when it loads, and a user's file may not be importable.
    # An `objmode` block, which is never cached, finds its globals only where the function has no module.
    module = None if "objmode" in source.__code__.co_names else declared.COPIES
    scope = source.__globals__ | bindings | {"__name__": module}
    copy = FunctionType(source.__code__, scope, source.__name__, source.__defaults__, source.__closure__)
    copy.__kwdefaults__ = source.__kwdefaults__
    return copy


@cache
def _compiler_version() -> str:
    """This folder's source, and the one setting of numba's that changes results but not its cache's key."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return f"{hashlib.sha256(source).hexdigest()} {numba.config.BOUNDSCHECK}"  # type: ignore[attr-defined]


def _named(options: Options) -> Options:
    """With the pipeline by name, since the compiler's version stands for its code."""
    return options | {"pipeline_class": str(options.get("pipeline_class"))}


def _build(function: Callable, options: Options, on_disk: bool = False) -> Dispatcher:
    copy = _copy(function, {})
    signatures = declared.signatures(function)
    recipe = (_named(options), signatures, on_disk, _compiler_version())
    key = digest(copy, recipe)
    earlier = _built.get(key)
    if earlier and earlier.is_compiling:  # it calls itself
        return earlier
    # The earlier copy may hold an array or a module that has since been changed in place.
    if earlier and key.lifetime > Lifetime.NONE and digest(earlier.py_func, recipe) == key:
        return earlier
    copy.__qualname__ = f"{copy.__name__.strip('<>')}_{key.text}"  # names the cache file and the symbol
    built = _built[key] = kernel(copy, options)
    built.original = function
    built.digest = key
    if on_disk and key.lifetime is Lifetime.DISK:
        with suppress(RuntimeError):  # raised when there is nowhere to write
            built.enable_caching()
    if signatures:
        with typeinfer.register_dispatcher(built):
            for signature in signatures:
                built.compile(signature)
        built.disable_compile()
    return built


def _rebuilt(helper: object, pipeline: type, inherited: Options) -> object:
    """What compiled code should call in place of `helper`. Anything that is no user's function is returned as it is."""
    if type(helper) is tuple:
        helpers = tuple(_rebuilt(one, pipeline, inherited) for one in helper)
        return helper if all(map(operator.is_, helpers, helper)) else helpers
    if declared.is_jitclass(helper):  # other types may name this class, so its methods are replaced where they are
        for table in declared.methods(helper):
            table.update({name: fresh(getattr(one, "original", one), inherited) for name, one in table.items()})
    if not isinstance(helper, FunctionType | declared.Compiled) or declared.is_library_code(helper):
        return helper
    if hasattr(helper, "digest"):
        return helper
    if overloads := declared.overloads(helper):
        return _overloaded(helper, [(one, _options(helper, given, pipeline, inherited)) for one, given in overloads])
    options = _options(helper, declared.options(helper), pipeline, inherited)
    built = _build(helper, options)
    if not isinstance(helper, DUFunc):
        return built

    def choose(*arguments: types.Type) -> Callable:
        on_arrays = any(isinstance(one, types.Array) for one in arguments)
        chosen = numba.vectorize(declared.signatures(helper))(_copy(helper, {})) if on_arrays else built
        return lambda *arguments: chosen(*arguments)

    return _overloaded(helper, [(choose, INLINE)])


def _overloaded(helper: Callable, choices: list[tuple[Callable, Options]]) -> Callable:
    """A function with these overloads, each with its options. It is new, since numba keeps what an overload gave."""
    stand_in = _copy(helper, {})
    key = digest(helper, id(helper), [_named(options) for _, options in choices])
    earlier = _built.get(key)
    if earlier and key.lifetime > Lifetime.NONE:
        return earlier
    stand_in.digest = key  # type: ignore[attr-defined]
    for choose, options in choices:
        overload(stand_in, jit_options=options, strict=False)(choose)  # type: ignore[arg-type]
    cpu_target.typing_context.refresh()
    _built[key] = stand_in
    return stand_in


@intrinsic
def _narrow(typing_context: object, value: types.Type) -> tuple:
    """float64 to float32, and anything else unchanged. LLVM then folds the arithmetic before it to float32."""
    target = types.float32 if value == types.float64 else value

    def generate(context: BaseContext, builder: object, signature: object, args: list) -> object:
        return impl_ret_borrowed(context, builder, target, context.cast(builder, args[0], value, target))

    return target(value), generate


def _constant(function_ir: ir.FunctionIR, node: object) -> object:
    """The object behind a global, a constant or a module's attribute; otherwise None."""
    if isinstance(node, ir.Global | ir.FreeVar | ir.Const):
        return node.value
    if isinstance(node, ir.Expr) and node.op == "getattr":
        owner = _constant(function_ir, ir_utils.guard(ir_utils.get_definition, function_ir, node.value))
        return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
    return None


@register_pass(mutates_CFG=False, analysis_only=False)
class RebuildHelpers(FunctionPass):
    """Points every call at a rebuilt callee."""

    _name = "sbi_abm_rebuild_helpers"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: compiler.StateDict) -> bool:
        inherited = {"error_model": state.flags.error_model, "fastmath": state.flags.fastmath.flags or False}
        assignments = [one for block in state.func_ir.blocks.values() for one in block.find_insts(ir.Assign)]
        # A helper whose attribute is read, as in `ufunc.reduce`, has to stay the kind of object that it is.
        owners = {one.value.value.name for one in assignments if getattr(one.value, "op", None) == "getattr"}
        for assignment in assignments:
            constant = _constant(state.func_ir, assignment.value)
            rebuilt = _rebuilt(constant, type(state.pipeline), inherited)
            if rebuilt is not constant and assignment.target.name not in owners:
                assignment.value = ir.Global("helper", rebuilt, assignment.loc)
        declared.reindex(state.func_ir)
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class RewriteStep(FunctionPass):
    """Moves a step onto maths that takes plain numbers and, unless it is double, into single precision."""

    _name = "sbi_abm_rewrite_step"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: compiler.StateDict) -> bool:
        double = isinstance(state.pipeline, DoubleStepCompiler)
        for block in state.func_ir.blocks.values():
            statements, block.body = block.body, []
            for statement in statements:
                if isinstance(statement, ir.Assign):
                    statement.value = self._rewritten(statement.value, state.func_ir, block, double)
                block.append(statement)
        declared.reindex(state.func_ir)
        return True

    def _rewritten(self, node: Any, function_ir: ir.FunctionIR, block: ir.Block, double: bool) -> Any:
        def named(value: ir.Expr | ir.Global) -> ir.Var:
            variable = block.scope.make_temp(node.loc)
            block.append(ir.Assign(value, variable, node.loc))
            return variable

        def call(function: Callable, *arguments: ir.Var) -> ir.Expr:
            return ir.Expr.call(named(ir.Global("function", function, node.loc)), arguments, (), node.loc)

        constant = _constant(function_ir, node)
        if isinstance(getattr(constant, "__self__", None), random.Random | np.random.RandomState):
            raise TypingError("a step cannot draw random numbers itself: ask for more shocks, and transform them")
        if callable(constant) and constant in (stand_ins := IN_DOUBLE if double else IN_SINGLE):
            return ir.Global("maths", stand_ins[constant], node.loc)
        if double:
            return node
        if isinstance(constant, float):
            return ir.Const(np.float32(constant), node.loc)
        operation = node.op if isinstance(node, ir.Expr) else None
        if operation in ("binop", "inplace_binop") and node.fn in (operator.pow, operator.ipow):
            exponent = _constant(function_ir, ir_utils.guard(ir_utils.get_definition, function_ir, node.rhs))
            if not isinstance(exponent, int):
                return call(maths.power, node.lhs, node.rhs)
        return call(_narrow, named(node)) if operation in ("binop", "inplace_binop", "call") else node


class FreshCompiler(compiler.CompilerBase):
    """Numba's usual pipeline, with `RebuildHelpers` added."""

    def define_pipelines(self) -> list:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        if isinstance(self, StepCompiler):
            passes.add_pass_after(RewriteStep, LiteralPropagationSubPipelinePass)
        # Once before numba inlines helpers, which would drop their signatures, and once for what it has inlined.
        passes.add_pass_after(RebuildHelpers, MakeFunctionToJitFunction)
        passes.add_pass_after(RebuildHelpers, LiteralPropagationSubPipelinePass)
        passes.finalize()
        return [passes]


class StepCompiler(FreshCompiler):
    """Adds `RewriteStep`."""


class DoubleStepCompiler(StepCompiler):
    """Tells it that the step keeps its precision."""
