"""The model that runs is the one that its author wrote: after any edit, with what was declared, within its arrays."""

import math
import os
import subprocess
import sys

import numba
import numpy as np
import pytest

import sbi_abm as sa
from sbi_abm.kernels.digest import Lifetime, digest
from sbi_abm.models.registry import BUILT_IN

ANY = sa.Uniform(0, 1)
IMPORTS = """
import collections, dataclasses, enum, types, numba, numpy as np
from numba.extending import overload, overload_method, register_jitable
"""
# Each defines `read()`, which gives K.
READERS = {
    "enum": "class E(enum.Enum): A = K\ndef read(): return E.A.value",
    "member of an enum": "class E(enum.IntEnum): A = K\nM = E.A\ndef read(): return M + 0",
    "named tuple": "P = collections.namedtuple('P', 'a')(K)\ndef read(): return P.a",
    "array": "A = np.full(3, K)\ndef read(): return A[1]",
    "module passed on": "m = types.ModuleType('m'); m.k = K\ndef of(x): return x.k\ndef read(): return of(m)",
    "default": "def of(x=K): return x\ndef read(): return of()",
    "order of keywords": 'exec(f\'def of({"a, b" if K == 1 else "b, a"}): return {"a" if K == 1 else "b"}\')\n'
    "def read(): return of(a=1, b=2)",
    "jitable": "@register_jitable\ndef read(): return K",
    "overload": "def read(): raise NotImplementedError\noverload(read)(lambda: lambda: K)",
    "overload on a dataclass": "@dataclasses.dataclass\nclass C: k: int = K\ndef read(): pass\n"
    "@overload(read)\ndef _():\n k = C().k\n return lambda: k",
    "vectorize": "@numba.vectorize(['f8(f8)'])\ndef of(x): return K * x\ndef read(): return of(1.0)",
    "cfunc": "@numba.cfunc('f8(f8)')\ndef of(x): return K * x\ndef read(): return of(1.0)",
}
LIMITED = {"overload on a dataclass": Lifetime.NONE, "vectorize": Lifetime.PROCESS, "cfunc": Lifetime.PROCESS}


def defined(source, **constants):
    scope = {"__name__": "__main__", **constants}
    exec(IMPORTS + source, scope)
    return scope


def values(function, **theta):
    """The path of a step with no state, or of a numba model."""
    decorate = sa.model if isinstance(function, numba.core.dispatcher.Dispatcher) else sa.step_model
    return sa.Task(decorate(a=ANY)(function), "mean", 20).paths(theta, threads=1)[0]


@pytest.mark.parametrize("kind", READERS)
def test_the_digest_follows_every_kind_of_constant(kind):
    first, again, edited = (digest(defined(READERS[kind], K=k)["read"]) for k in (1, 1, 2))
    assert first.text == again.text != edited.text
    assert first.lifetime == LIMITED.get(kind, Lifetime.DISK)


def test_a_class_that_exec_made_is_not_taken_for_pythons_own():
    first, second = ({"K": k} for k in (1, 2))
    for scope in (first, second):
        exec(IMPORTS + READERS["enum"], scope)
    assert digest(first["read"]) != digest(second["read"])


def test_every_kind_of_constant_is_read_afresh():
    scope = defined("", np=np)
    exec(f"def every(): return ({''.join(f'read{i}() + 0.0, ' for i in range(len(READERS)))})", scope)
    exec("@numba.njit\ndef top(theta, length, rng): return np.array(every())[np.arange(length) % COUNT]", scope)
    scope["COUNT"] = len(READERS)
    helpers = [defined(source, K=1) for source in READERS.values()]
    for k in (1, 2):
        for i, (kind, source) in enumerate(READERS.items()):
            if kind in ("jitable", "overload", "vectorize", "cfunc"):  # numba has compiled these, and keeps them
                helpers[i]["K"] = k
            else:
                helpers[i] = defined(source, K=k)
            scope[f"read{i}"] = helpers[i]["read"]
        assert values(scope["top"]).tolist() == [k] * 20


def test_a_users_extension_of_a_library_is_in_the_digest():
    scope = defined("overload_method(numba.types.Array, 'tilted')(lambda x: lambda x: K * x)", K=1)
    before = digest(lambda x: x.tilted())
    scope["K"] = 2
    assert before.lifetime == Lifetime.PROCESS and digest(lambda x: x.tilted()).text != before.text


def test_an_array_changed_in_place_does_not_serve_for_its_former_equal():
    def reading(table):
        return numba.njit(lambda theta, length, rng: np.full(length, table[0]))

    first = np.array([1.0])
    assert values(reading(first))[0] == 1
    first[0] = 2
    assert [values(reading(np.array([1.0])))[0], values(reading(first))[0]] == [1, 2]


@numba.njit("int64(float64)", inline="always")
def whole(x):
    return x


@numba.njit(locals={"kept": numba.int32})
def tens(x):
    kept = x
    return 10 * kept


@numba.njit("float64(float64)")
def in_double(x):
    return (1e9 + x) - 1e9


@numba.njit("int64(int64)")
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def declared(x):
    return whole(x) + tens(x) + in_double(x) + 100 * factorial(3)


@pytest.mark.filterwarnings("ignore::sbi_abm.SlowStepWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda theta, state, shocks: ((), declared(theta[0])),
        numba.njit(lambda theta, length, rng: np.full(length, declared(theta[0]))),
    ],
)
def test_declared_types_are_kept(function):
    assert values(function, a=2.75)[0] == declared(2.75) == 624.75


def test_a_plain_numba_model_keeps_its_own_arithmetic():
    @numba.njit
    def careful(theta, length, rng):
        return np.full(length, (1e20 + theta[0]) - 1e20 + 1 // int(theta[0]))

    assert values(careful, a=1)[0] == careful(np.ones(1), 1, None)[0] == 1
    with pytest.raises(sa.ModelError, match="ZeroDivisionError"):
        values(careful, a=0)


@pytest.mark.filterwarnings("ignore::numba.NumbaWarning")
def test_a_block_of_plain_python_finds_its_globals():
    @numba.njit
    def mixed(theta, length, rng):
        with numba.objmode(value="float64"):
            value = math.fsum(TABLE)
        return np.full(length, value)

    assert values(mixed)[0] == 6


TABLE = np.arange(4.0)


@numba.njit
def look_up(index):
    return TABLE[index]


@numba.experimental.jitclass([("orders", numba.float64[:])])
class Book:
    def __init__(self):
        self.orders = np.arange(4.0)

    def at(self, index):
        return self.orders[index]


@pytest.mark.filterwarnings("ignore::sbi_abm.SlowStepWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda theta, state, shocks: ((), look_up(int(theta[0]))),
        lambda theta, state, shocks: ((), (0.0, 1.0, 2.0, 3.0)[int(theta[0])]),
        sa.jit(lambda theta, length, rng: np.full(length, TABLE[int(theta[0])])),
        numba.njit(lambda theta, length, rng: np.full(length, Book().at(int(theta[0])))),
        numba.njit(lambda theta, length, rng: TABLE[np.full(length, int(theta[0]))]),
    ],
)
def test_an_index_past_the_end_is_an_error_with_the_parameters(function):
    assert values(function, a=3)[0] == values(function, a=-1)[0] == 3
    for index in (4, -5):
        with pytest.raises(sa.ModelError, match=f"a={index}.*IndexError"):
            values(function, a=index)


DEBUGGED = """
import numpy as np, sbi_abm as sa

@sa.model(a=sa.Uniform(0, 1))
@sa.jit
def agents(theta, length, rng):
    key = sa.random_key(rng)
    return np.array([sa.exp(theta[0]) * sa.normal_pair(key, day)[0] for day in range(length)])

print(agents.is_compiled)
for model in (agents, "garch", "market"):
    print(*sa.simulate(sa.Task(model, "variance", 250), 2, threads=1).moments["variance"])
"""


def test_numbas_switch_for_debugging_leaves_results_as_they_are(capsys):
    exec(DEBUGGED, {"__name__": "__main__"})
    usual = capsys.readouterr().out.split()
    settings = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    debugged = subprocess.check_output([sys.executable, "-c", DEBUGGED], env=settings, text=True).split()
    assert (usual[0], debugged[0]) == ("True", "False")
    assert all(math.isclose(float(a), float(b), rel_tol=1e-4) for a, b in zip(usual[1:], debugged[1:], strict=True))


def test_built_in_code_may_be_kept_on_disk():
    for model in BUILT_IN.values():
        assert digest(model.function).lifetime == Lifetime.DISK
