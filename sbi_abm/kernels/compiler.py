"""Compiles functions under their digest, so that neither the disk cache nor memory can serve an edited one stale.

Numba's own cache watches one file and freezes callees at first use. Here each callee is rebuilt from its Python
source, and a step's code can also be moved to single precision and onto the vectorisable maths.
"""

import math
import operator
import random
from collections.abc import Callable
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import compiler, ir, ir_utils, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.dispatcher import Dispatcher
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.core.untyped_passes import LiteralPropagationSubPipelinePass
from numba.extending import intrinsic

from sbi_abm.kernels import maths
from sbi_abm.kernels.digest import COPIES, digest, is_library_code
from sbi_abm.kernels.jit import ALWAYS, INLINE, SUMS

SPECIAL = ("exp", "log", "tanh", "expm1", "log1p")
ON_NUMBERS: dict[Callable, Callable] = {np.clip: maths.clip, np.where: maths.where}
IN_DOUBLE = ON_NUMBERS | {getattr(maths, name): getattr(np, name) for name in SPECIAL}
IN_SINGLE = ON_NUMBERS | {math.pow: maths.power, np.power: maths.power}
IN_SINGLE |= {getattr(library, name): getattr(maths, name) for library in (math, np) for name in SPECIAL}
_built: dict[tuple[str, str], Dispatcher] = {}


def cached(template: Callable, **bindings: Any) -> Dispatcher:
    """`template` compiled with `bindings` as its globals, and kept on disk where any cache folder is writable."""
    return _build(_copy(template, bindings), "cached", SUMS)


def fresh(function: Callable) -> Dispatcher:
    """A numba function as its source, and that of its callees, reads now."""
    options = {name: value for name, value in getattr(function, "targetoptions", SUMS).items() if name != "nopython"}
    options |= ALWAYS | {"locals": getattr(function, "locals", {}), "pipeline_class": FreshCompiler}
    options["parallel"] = False  # paths already fill the cores, and numba's own threads neither nest nor repeat
    return _build(function, "fresh", options)


def as_step(function: Callable, double: bool) -> Dispatcher:
    """A scalar function, written the natural way: in single precision it is ready for a vector loop."""
    options = INLINE | {"pipeline_class": DoubleStepCompiler if double else StepCompiler}
    return _build(function, "double" if double else "single", options)


def _copy(function: Any, bindings: dict[str, Any]) -> FunctionType:
    source = getattr(function, "py_func", function)
    # A cached function imports its module by name when it loads, and a user's file may not be importable.
    scope = source.__globals__ | bindings | {"__name__": COPIES}
    return FunctionType(source.__code__, scope, source.__name__, source.__defaults__, source.__closure__)


def _build(function: Callable, purpose: str, options: dict[str, Any]) -> Dispatcher:
    key = (purpose, digest(function))
    if key not in _built:
        copy = _copy(function, {})
        copy.__qualname__ = "_".join([copy.__name__.strip("<>"), *key])  # names the cache file and the symbol
        _built[key] = numba.njit(**options)(copy)
        if purpose == "cached":
            with suppress(RuntimeError):  # raised when there is nowhere to write
                _built[key].enable_caching()
    return _built[key]


@intrinsic
def _narrow(typing_context: Any, value: types.Type) -> tuple:
    """float64 to float32, and anything else unchanged. LLVM then folds the arithmetic before it to float32."""
    target = types.float32 if value == types.float64 else value

    def generate(context: Any, builder: Any, signature: Any, args: list) -> Any:
        return impl_ret_borrowed(context, builder, target, context.cast(builder, args[0], value, target))

    return target(value), generate


def _constant(function_ir: ir.FunctionIR, node: Any) -> Any:
    """The object behind a global, a constant or a module's attribute; otherwise None."""
    if isinstance(node, ir.Global | ir.FreeVar | ir.Const):
        return node.value
    if isinstance(node, ir.Expr) and node.op == "getattr":
        owner = _constant(function_ir, ir_utils.guard(ir_utils.get_definition, function_ir, node.value))
        return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
    return None


@register_pass(mutates_CFG=False, analysis_only=False)
class Rewrite(FunctionPass):
    """Points every call at a rebuilt callee and, in a step, keeps all arithmetic in single precision."""

    _name = "sbi_abm_rewrite"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            statements, block.body = block.body, []
            for statement in statements:
                if isinstance(statement, ir.Assign):
                    statement.value = self._rewritten(statement.value, state.func_ir, block, state.pipeline)
                block.append(statement)
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True

    def _rewritten(self, node: Any, function_ir: ir.FunctionIR, block: ir.Block, pipeline: Any) -> Any:
        def named(value: Any) -> ir.Var:
            variable = block.scope.make_temp(node.loc)
            block.append(ir.Assign(value, variable, node.loc))
            return variable

        def call(function: Callable, *arguments: ir.Var) -> ir.Expr:
            return ir.Expr.call(named(ir.Global("function", function, node.loc)), arguments, (), node.loc)

        constant = _constant(function_ir, node)
        in_step, double = isinstance(pipeline, StepCompiler), isinstance(pipeline, DoubleStepCompiler)
        if in_step and isinstance(getattr(constant, "__self__", None), random.Random | np.random.RandomState):
            raise TypingError("a step cannot draw random numbers itself: ask for more shocks, and transform them")
        is_helper = isinstance(constant, Dispatcher) or (in_step and isinstance(constant, FunctionType))
        if is_helper and not is_library_code(constant):
            return ir.Global("helper", as_step(constant, double) if in_step else fresh(constant), node.loc)
        if not in_step:
            return node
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
    def define_pipelines(self) -> list:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(Rewrite, LiteralPropagationSubPipelinePass)
        passes.finalize()
        return [passes]


class StepCompiler(FreshCompiler):
    """Tells `Rewrite` that it is looking at a step."""


class DoubleStepCompiler(StepCompiler):
    """And that the step keeps its precision."""
