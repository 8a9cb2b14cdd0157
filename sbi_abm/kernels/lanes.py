"""The lane engine: one scalar step function, run for 64 paths at once.

A path is a serial chain, so the vector width has to come from other paths: time is the outer loop and the lanes are
the inner one. Parameters, state and shocks are float32 rows of 64, at strides that the compiler knows.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError, RequireLiteralValue, TypingError, UnsupportedBytecodeError
from numba.np.unsafe import ndarray

from sbi_abm.kernels.compiler import as_step, cached
from sbi_abm.kernels.jit import inline, jit
from sbi_abm.kernels.random import box_muller, next_word, seed_words

intrinsic: Any = extending.intrinsic  # its stubs count the typing context among the arguments of a call
to_fixed_tuple: Any = ndarray.to_fixed_tuple
LANES = 64
TILE = 16  # periods between transposes; their shocks are drawn together

# Bound for each model when `_advance` and `_run` are compiled.
step: Any = None
advance: Any = None
PARAMETERS = STATES = SHOCKS = INPUTS = OUTPUTS = KEPT = 0
DOUBLE = False
NUMBER: Any = None


class SlowStepWarning(UserWarning):
    """A step model runs correctly, but one path at a time.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(action="ignore", category=sa.SlowStepWarning):
        ...     paths = task.paths()
    """


@dataclass(frozen=True)
class Sizes:
    """How many numbers a step takes and gives. Only its first `kept` outputs are computed."""

    parameters: int
    states: int
    shocks: int
    inputs: int
    outputs: int
    kept: int

    def constants(self, double: bool) -> dict[str, object]:
        """As the compiled loops read them."""
        counts = {name.upper(): count for name, count in asdict(self).items()}
        return counts | {"DOUBLE": double, "NUMBER": np.float64 if double else np.float32}


@dataclass(frozen=True)
class Engine:
    """A compiled step, in one precision."""

    run: Dispatcher
    kept: int
    number: type

    def room(self, rows: int, length: int) -> np.ndarray:
        """An empty array (rows, outputs, periods) of whole tiles."""
        # An odd number of cache lines a path keeps the paths of a tile out of each other's cache sets.
        periods = TILE * (-(-length // TILE) | 1)
        return np.empty((TILE * -(-rows // TILE), self.kept, periods), self.number)

    def fill(
        self,
        paths: np.ndarray,
        theta: np.ndarray,
        initial: Sequence[float],
        keys: np.ndarray,
        inputs: np.ndarray,
        burn_in: int,
    ) -> np.ndarray:
        """Runs up to 64 keys into `paths`, which `room` made. Returns (keys, outputs): whether each stayed finite."""
        inputs = np.require(inputs, self.number, ["C", "W"])
        return self.run(np.array(theta, order="C"), np.array(initial), np.array(keys), inputs, burn_in, paths)


def loop(function: Callable, sizes: Sizes, double: bool) -> Dispatcher:
    """`_advance` for this step."""
    return cached(_advance, step=as_step(function, double), **sizes.constants(double))


def engine(function: Callable, sizes: Sizes, double: bool) -> Engine:
    advance = loop(function, sizes, double)
    run = cached(_run, advance=advance, **sizes.constants(double))
    if not run.signatures:
        number = types.float64 if double else types.float32
        rows = types.float64[:, ::1], types.float64[::1], types.uint64[::1]
        run.compile((*rows, number[:, ::1], types.int64, number[:, :, ::1]))
        if advance.stats.cache_misses and not double:
            _explain_if_scalar(function.__name__, advance.inspect_llvm(advance.signatures[0]))
    return Engine(run, sizes.kept, np.float64 if double else np.float32)


def returned_type(function: Callable, sizes: Sizes) -> types.Type | None:
    """What the step returns, or None where it does not compile by itself."""
    counts = [sizes.parameters, sizes.states, sizes.shocks] + [sizes.inputs] * bool(sizes.inputs)
    arguments = tuple(types.UniTuple(types.float32, count) for count in counts)
    step = as_step(function, False)
    try:
        step.compile(arguments)
    except (NumbaError, UnsupportedBytecodeError):
        return None
    return next(one.return_type for one in step.nopython_signatures if one.args == arguments)


def count_numbers(kind: types.Type) -> int | None:
    """One for a number, the length of a tuple of numbers, and None for anything else."""
    items = getattr(kind, "types", [kind])
    return len(items) if all(isinstance(item, types.Float | types.Integer | types.Boolean) for item in items) else None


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
    """Writes a tuple to one lane of `count` consecutive rows."""
    if not isinstance(count, types.IntegerLiteral):  # numba's second try, after the error below
        raise RequireLiteralValue(count)
    if not isinstance(values, types.BaseTuple) or count_numbers(values) != count.literal_value:
        raise TypingError(f"expected a tuple of {count.literal_value} numbers, but got {values}")
    kinds = values.types  # type: ignore[attr-defined]

    def generate(context: Any, builder: Any, signature: Any, args: list) -> None:
        for row, kind in enumerate(kinds):
            value = context.cast(builder, builder.extract_value(args[3], row), kind, array.dtype)
            builder.store(value, _cell(context, builder, array, args[0], args[1], row))

    return types.none(array, types.intp, count, values), generate


@intrinsic(prefer_literal=True)
def _as_tuple(typing_context: Any, outputs: types.Type, count: types.IntegerLiteral) -> tuple:
    """A step's `count` outputs as a tuple, also where it gives a bare number."""
    if not isinstance(count, types.IntegerLiteral):
        raise RequireLiteralValue(count)
    if count_numbers(outputs) != count.literal_value:
        raise TypingError(f"expected {count.literal_value} outputs, but got {outputs}")
    result = outputs if isinstance(outputs, types.BaseTuple) else types.UniTuple(outputs, 1)

    def generate(context: Any, builder: Any, signature: Any, args: list) -> Any:
        return args[0] if result is outputs else context.make_tuple(builder, result, args[:1])

    return result(outputs, count), generate


@intrinsic(prefer_literal=True)
def _transpose(
    typing_context: Any, tile: types.Array, lane: Any, outputs: Any, rows: types.Array, start: Any, stride: Any
) -> tuple:
    """Writes 16 lanes of one output to `rows`, by swapping ever smaller blocks: no compiler finds this by itself."""

    def generate(context: Any, builder: Any, signature: Any, args: list) -> None:
        vector = ir.VectorType(context.get_value_type(tile.dtype), TILE).as_pointer()
        cells = [
            _cell(context, builder, tile, args[0], args[1], period * outputs.literal_value) for period in range(TILE)
        ]
        lines = [builder.load(builder.bitcast(cell, vector), align=4) for cell in cells]
        mask = ir.VectorType(ir.IntType(32), TILE)
        for size in (8, 4, 2, 1):
            upper = mask([TILE + i - size if i & size else i for i in range(TILE)])
            lower = mask([TILE + i if i & size else i + size for i in range(TILE)])
            lines = [
                builder.shuffle_vector(lines[row & ~size], lines[row | size], lower if row & size else upper)
                for row in range(TILE)
            ]
        for row, line in enumerate(lines):
            offset = builder.add(args[4], builder.mul(args[5], args[5].type(row)))
            builder.store(line, builder.bitcast(_cell(context, builder, rows, args[3], offset, 0), vector), align=4)

    return types.none(tile, types.intp, outputs, rows, types.intp, types.intp), generate


@intrinsic
def _stay_apart(typing_context: Any) -> tuple:
    """Keeps the calling function from being inlined, after which its loop would load every constant on every turn.

    Only for arithmetic that may not be reordered, or its two copies could round differently: see `jit.ALWAYS`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: list) -> None:
        builder.function.attributes.discard("alwaysinline")
        builder.function.attributes.add("noinline")

    return types.none(), generate


@jit
def draw_shocks(words: np.ndarray, shocks: np.ndarray) -> None:
    _stay_apart()
    for start in range(0, len(shocks), 2 * LANES):
        for lane in range(LANES):
            state, radius_bits = next_word(_load(words, lane, 4))
            state, angle_bits = next_word(state)
            _store(words, lane, 4, state)
            _store(shocks, start + lane, 2, box_muller(radius_bits, angle_bits))


def _advance(
    memory: np.ndarray, shocks: np.ndarray, inputs: np.ndarray, tile: np.ndarray, time: int, periods: int, lanes: int
) -> None:
    """Runs `periods` from `time`, which is negative in the burn-in. `tile` gets a row for each period and output."""
    for period in range(periods):
        if INPUTS:
            given = to_fixed_tuple(inputs[min(max(time + period, 0), len(inputs) - 1)], INPUTS)
        for lane in range(lanes if DOUBLE else LANES):  # in vector registers idle lanes cost nothing
            theta = _load(memory, lane, PARAMETERS)
            state = _load(memory, PARAMETERS * LANES + lane, STATES)
            noise = _load(shocks, period * SHOCKS * LANES + lane, SHOCKS)
            if INPUTS:
                new_state, outputs = step(theta, state, noise, given)
            else:
                new_state, outputs = step(theta, state, noise)
            _store(memory, PARAMETERS * LANES + lane, STATES, new_state)
            _store(tile, period * KEPT * LANES + lane, KEPT, _as_tuple(outputs, OUTPUTS)[:KEPT])


@inline
def zeros(rows: int, kind: Any) -> np.ndarray:
    """Rows of lanes that start on a cache line."""
    block = np.zeros(rows * LANES + 64, kind)
    start = -np.int64(block.ctypes.data) % 64 // block.itemsize
    return block[start : start + rows * LANES]


@inline
def start_lanes(theta: np.ndarray, initial: np.ndarray, keys: np.ndarray, kind: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each lane's generator, and its parameters followed by its state. Idle lanes repeat the last row."""
    parameters = theta.shape[1]
    words = zeros(4, np.uint32)
    memory = zeros(parameters + len(initial), kind)
    for lane in range(LANES):
        row = min(lane, len(keys) - 1)
        _store(words, lane, 4, seed_words(keys[row]))
        for i in range(parameters + len(initial)):
            memory[i * LANES + lane] = theta[row, i] if i < parameters else initial[i - parameters]
    return words, memory


def _run(
    theta: np.ndarray, initial: np.ndarray, keys: np.ndarray, inputs: np.ndarray, burn_in: int, paths: np.ndarray
) -> np.ndarray:
    """See `Engine.fill`. Once no output of any path is finite it stops, and the rest of `paths` means nothing."""
    words, memory = start_lanes(theta, initial, keys, NUMBER)
    shocks = zeros(TILE * SHOCKS, NUMBER)
    tile = zeros(TILE * KEPT, NUMBER)
    spoilt = zeros(KEPT, np.float32)  # NaN once an output has not been finite
    width = paths.shape[2]
    time = -burn_in
    alive = True
    while time < width and alive:
        periods = min(TILE, -time) if time < 0 else TILE
        draw_shocks(words, shocks)
        advance(memory, shocks, inputs, tile, time, periods, len(keys))
        if time >= 0:
            alive = False
            for output in range(KEPT):
                for lane in range(0, len(keys), TILE):
                    start = (lane * KEPT + output) * width + time
                    _transpose(tile, output * LANES + lane, KEPT, paths, start, KEPT * width)
                for lane in range(LANES):
                    (so_far,) = _load(spoilt, output * LANES + lane, 1)
                    for period in range(TILE):
                        (value,) = _load(tile, (period * KEPT + output) * LANES + lane, 1)
                        so_far += np.float32(0) * np.float32(value)
                    _store(spoilt, output * LANES + lane, 1, (so_far,))
                for lane in range(len(keys)):
                    alive |= spoilt[output * LANES + lane] == 0
        time += periods
    finite = np.empty((len(keys), KEPT), np.bool_)
    for lane in range(len(keys)):
        for output in range(KEPT):
            finite[lane, output] = spoilt[output * LANES + lane] == 0
    return finite
