"""The lane engine: one scalar step function, run for 64 paths at once.

A path is a serial chain, so the vector width has to come from other paths: time is the outer loop and the lanes are
the inner one. Parameters, state and shocks are float32 rows of 64, at strides that the compiler knows.
"""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.errors import RequireLiteralValue, TypingError

from sbi_abm.kernels.compiler import as_step, cached
from sbi_abm.kernels.jit import inline, jit
from sbi_abm.kernels.random import box_muller, next_word, seed_words

intrinsic: Any = extending.intrinsic  # its stubs count the typing context among the arguments of a call
LANES = 64
TILE = 16  # periods between transposes; their shocks are drawn together

# Bound for each model when `_advance` and `_run` are compiled.
step: Any = None
advance: Any = None
PARAMETERS = STATES = SHOCKS = 0
DOUBLE = False
NUMBER: Any = None


class SlowStepWarning(UserWarning):
    """A step model runs correctly, but one path at a time."""


def engine(function: Callable, parameters: int, states: int, shocks: int, double: bool) -> Callable:
    """Compiles `run(theta, initial, keys, burn_in, paths)`, which fills a row of `paths` for each of up to 64 keys."""
    sizes: dict = {"PARAMETERS": parameters, "STATES": states, "SHOCKS": shocks, "DOUBLE": double}
    sizes["NUMBER"] = np.float64 if double else np.float32
    loop = cached(_advance, step=as_step(function, double), **sizes)
    run = cached(_run, advance=loop, **sizes)
    if not run.signatures:
        run.compile((types.float64[:, ::1], types.float64[::1], types.uint64[::1], types.int64, types.float32[:, ::1]))
        if loop.stats.cache_misses and not double:
            _explain_if_scalar(function.__name__, loop.inspect_llvm(loop.signatures[0]))
    return run


def _explain_if_scalar(name: str, llvm: str) -> None:
    calls = set(re.findall(r"call [^@\n]*(?:float|double)>? @(?:llvm\.|numba_)?(\w+?)f?[.(]", llvm))
    calls -= {"fabs", "sqrt", "rint", "floor", "ceil", "trunc", "copysign", "minnum", "maxnum", "minimum", "maximum"}
    calls = {call for call in calls if not call.startswith(("masked", "fma", "fmul", "_Z"))}
    if calls:
        cause = f"it calls {', '.join(sorted(calls))} from the C maths library (exp, log, tanh, sqrt and ** are fast)"
    elif "vector.body" not in llvm and " x float>" not in llvm:
        cause = "it holds a loop of varying length, an array, a raise, or a tuple index that is not a constant"
    else:
        return
    warnings.warn(f"The step {name!r} does not reach vector speed: {cause}.", SlowStepWarning, stacklevel=2)


def _cell(context: Any, builder: Any, kind: types.Array, array: Any, offset: Any, row: int) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(data, [builder.add(offset, offset.type(row * LANES))], inbounds=True)


@intrinsic(prefer_literal=True)
def _load(typing_context: Any, array: types.Array, offset: types.Integer, count: types.IntegerLiteral) -> tuple:
    """One lane's values in `count` consecutive rows, as a tuple."""
    values = types.UniTuple(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: list) -> Any:
        cells = [_cell(context, builder, array, args[0], args[1], row) for row in range(values.count)]
        return context.make_tuple(builder, values, [builder.load(cell) for cell in cells])

    return values(array, types.intp, count), generate


@intrinsic(prefer_literal=True)
def _store(typing_context: Any, array: types.Array, offset: types.Integer, count: Any, values: Any) -> tuple:
    if not isinstance(count, types.IntegerLiteral):  # numba's second try, after the error below
        raise RequireLiteralValue(count)
    if not isinstance(values, types.BaseTuple) or len(values) != count.literal_value:
        raise TypingError(f"the new state must be a tuple of {count.literal_value} numbers, but it is {values}")
    kinds = values.types  # type: ignore[attr-defined]

    def generate(context: Any, builder: Any, signature: Any, args: list) -> None:
        for row, kind in enumerate(kinds):
            value = context.cast(builder, builder.extract_value(args[3], row), kind, array.dtype)
            builder.store(value, _cell(context, builder, array, args[0], args[1], row))

    return types.none(array, types.intp, count, values), generate


@intrinsic
def _transpose(typing_context: Any, tile: types.Array, lane: Any, rows: types.Array, start: Any, stride: Any) -> tuple:
    """Writes 16 lanes of a tile to `rows`, as four rounds of perfect shuffles: no compiler finds this by itself."""

    def generate(context: Any, builder: Any, signature: Any, args: list) -> None:
        vector = ir.VectorType(ir.FloatType(), TILE).as_pointer()
        cells = [_cell(context, builder, tile, args[0], args[1], period) for period in range(TILE)]
        lines = [builder.load(builder.bitcast(cell, vector), align=4) for cell in cells]
        zipped = [index for pair in enumerate(range(TILE, 2 * TILE)) for index in pair]
        halves = [ir.VectorType(ir.IntType(32), TILE)(half) for half in (zipped[:TILE], zipped[TILE:])]
        for _ in range(4):
            lines = [builder.shuffle_vector(lines[i], lines[i + 8], half) for i in range(8) for half in halves]
        for row, line in enumerate(lines):
            offset = builder.add(args[3], builder.mul(args[4], args[4].type(row)))
            builder.store(line, builder.bitcast(_cell(context, builder, rows, args[2], offset, 0), vector), align=4)

    return types.none(tile, types.intp, rows, types.intp, types.intp), generate


@jit
def _draw_shocks(words: np.ndarray, shocks: np.ndarray) -> None:
    for start in range(0, len(shocks), 2 * LANES):
        for lane in range(LANES):
            state, radius_bits = next_word(_load(words, lane, 4))
            state, angle_bits = next_word(state)
            _store(words, lane, 4, state)
            _store(shocks, start + lane, 2, box_muller(radius_bits, angle_bits))


def _advance(memory: np.ndarray, shocks: np.ndarray, tile: np.ndarray, periods: int, lanes: int) -> None:
    for period in range(periods):
        for lane in range(lanes if DOUBLE else LANES):  # in vector registers idle lanes cost nothing
            state, observed = step(
                _load(memory, lane, PARAMETERS),
                _load(memory, PARAMETERS * LANES + lane, STATES),
                _load(shocks, period * SHOCKS * LANES + lane, SHOCKS),
            )
            _store(memory, PARAMETERS * LANES + lane, STATES, state)
            _store(tile, period * LANES + lane, 1, (observed,))


@inline
def _zeros(rows: int, kind: Any) -> np.ndarray:
    """Rows of lanes that start on a cache line."""
    block = np.zeros(rows * LANES + 16, kind)
    start = -np.int64(block.ctypes.data) % 64 // block.itemsize
    return block[start : start + rows * LANES]


def _run(theta: np.ndarray, initial: np.ndarray, keys: np.ndarray, burn_in: int, paths: np.ndarray) -> np.ndarray:
    """`paths` has room for whole tiles: its rows and its columns are multiples of 16.

    Returns whether each path stayed finite. Once none has, it stops, and the rest of `paths` means nothing.
    """
    words, memory = _zeros(4, np.uint32), _zeros(PARAMETERS + STATES, NUMBER)
    shocks, tile, spoilt = _zeros(TILE * SHOCKS, NUMBER), _zeros(TILE, np.float32), _zeros(1, np.float32)
    for lane in range(LANES):
        row = min(lane, len(keys) - 1)
        _store(words, lane, 4, seed_words(keys[row]))
        for i in range(PARAMETERS + STATES):
            memory[i * LANES + lane] = theta[row, i] if i < PARAMETERS else initial[i - PARAMETERS]
    time, width = -burn_in, paths.shape[1]
    alive = True
    while time < width and alive:
        periods = min(TILE, -time) if time < 0 else TILE
        _draw_shocks(words, shocks)
        advance(memory, shocks, tile, periods, len(keys))
        if time >= 0:
            for lane in range(0, len(keys), TILE):
                _transpose(tile, lane, paths, lane * width + time, width)
            for period in range(TILE):
                for lane in range(LANES):
                    spoilt[lane] += np.float32(0) * _load(tile, period * LANES + lane, 1)[0]  # NaN unless finite
            alive = False
            for lane in range(len(keys)):
                alive |= spoilt[lane] == 0
        time += periods
    return spoilt[: len(keys)] == 0
