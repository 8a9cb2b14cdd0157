import math
import warnings

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import sbi_abm as sa
from sbi_abm.kernels import maths
from sbi_abm.kernels.random import box_muller, next_word

ANY = sa.Uniform(0, 1)
SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 1e-20, -1e-20, 1e30, -1e30]


@sa.step_model(shocks=3, which=ANY)
def one_shock(theta, state, shocks):
    return (), shocks[0] if theta[0] == 0 else shocks[1] if theta[0] == 1 else shocks[2]


def shocks(which=0, n=256, length=4000, seed=0):
    return sa.Task(one_shock, length=length).paths({"which": which}, n, seed)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "expm1", "log1p"])
def test_polynomials_match_numpy(name):
    function = getattr(maths, name)
    fast = numba.njit(lambda xs: np.array([function(x) for x in xs]))
    sizes = np.geomspace(1e-8, 80, 4000)
    x = np.concatenate([sizes, -sizes, SPECIAL]).astype(np.float32)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(fast(x), getattr(np, name)(x.astype(float)), rtol=2e-6, atol=1e-37)
    assert function(0.5) == getattr(np, name)(0.5)


@given(
    st.floats(-5, 5, width=32).filter(lambda x: x == 0 or abs(x) > 1e-3), st.sampled_from([-2.0, 0.0, 0.5, 1.7, 3.0])
)
def test_power_matches_numpy(x, y):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(maths.power(x, y), np.power(abs(x) if x == 0 else x, y), rtol=1e-5)


def test_xoshiro_matches_its_definition():
    def rotate(x, k):
        return (x << k | x >> 32 - k) % 2**32

    s = [1, 2, 3, 0xDEADBEEF]
    for _ in range(200):
        words, bits = next_word(tuple(map(np.uint32, s)))
        assert bits == (rotate((s[0] + s[3]) % 2**32, 7) + s[0]) % 2**32
        t = (s[1] << 9) % 2**32
        s[2] ^= s[0]
        s[3] ^= s[1]
        s[1] ^= s[2]
        s[0] ^= s[3]
        s[2], s[3] = s[2] ^ t, rotate(s[3], 11)
        assert list(words) == s


@given(st.integers(0, 2**32 - 1), st.integers(0, 2**32 - 1))
def test_box_muller_matches_its_definition(radius_bits, angle_bits):
    radius = math.sqrt(-2 * math.log(((radius_bits >> 1) + 0.5) / 2**31))
    angle = (angle_bits - 2**32 * (angle_bits >= 2**31)) * math.pi / 2**32
    expected = (1 if angle_bits & 1 else -1) * radius * math.cos(angle), radius * math.sin(angle)
    np.testing.assert_allclose(
        box_muller(np.uint32(radius_bits), np.uint32(angle_bits)), expected, atol=5e-4, rtol=1e-5
    )


def test_shocks_are_normal_far_into_the_tails():
    z = shocks(n=2000, length=10_000).ravel()
    assert stats.kstest(z[:500_000], "norm").pvalue > 0.001
    assert abs(z.mean()) < 4 / np.sqrt(z.size) and abs(z.var() - 1) < 4 * np.sqrt(2 / z.size)
    for edge in (2, 3, 4, 4.7):
        expected = z.size * stats.norm.sf(edge)
        assert abs((z > edge).sum() - expected) < 4 * np.sqrt(expected) > abs((z < -edge).sum() - expected)


@pytest.mark.parametrize("power", [1, 2])
def test_no_correlation_between_lanes_shocks_periods_or_seeds(power):
    first, second, third, next_seed = (z**power for z in (shocks(0), shocks(1), shocks(2), shocks(0, seed=1)))
    pairs = [(first, second), (first, third), (second, third), (first, next_seed), (first[1:], next_seed[:-1])]
    pairs += [(first[:, 1:], other[:, :-1]) for other in (first, second, third)]
    for a, b in pairs:
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / np.sqrt(a.size)
    between_lanes = np.corrcoef(first)[np.triu_indices(len(first), 1)] * np.sqrt(first.shape[1])
    assert abs(between_lanes).max() < 5.5 and abs(between_lanes.std() - 1) < 0.03


def test_agents_random_numbers():
    @sa.jit
    def draw(rng):
        values = np.empty((400, 1000, 4))
        for day in range(400):
            first, second = sa.random_key(rng), sa.random_key(rng)
            for agent in range(1000):
                values[day, agent] = (*sa.uniform_pair(first, agent), *sa.normal_pair(second, agent))
        return values

    values = draw(np.random.default_rng(0))
    flat = values.reshape(-1, 4)
    for column, law in zip(flat.T, [stats.uniform(-1, 2)] * 2 + [stats.norm] * 2, strict=True):
        assert stats.kstest(column, law.cdf).pvalue > 0.001
    beside_neighbours = np.corrcoef(np.hstack([flat[1000:], flat[999:-1], flat[:-1000]]).T) - np.eye(12)
    assert abs(beside_neighbours).max() < 4.5 / np.sqrt(len(flat))
    assert values.sum(axis=1).var(axis=0) / 1000 == pytest.approx([1 / 3, 1 / 3, 1, 1], rel=0.25)


RATE = 0.3


def squash(x):
    return np.tanh(x) + math.log(1 + x**2)


def natural(theta, state, shocks):
    x, level = state
    if x > 0 and shocks[0] < 1:
        level = 0.9 * level + RATE * math.exp(-(abs(x) ** 1.5))
    else:
        level += -0.1 * max(level, 0)
    x = theta[0] * squash(x) / 2 + math.sqrt(1 + level) * shocks[1] * math.pi / 3
    return (x, level), np.clip(x, -2, 2.5) + np.where(x > 0, 1, 0.5) * sum(shocks) + np.sign(x) * np.maximum(level, 1)


def test_the_engine_follows_a_natural_step_at_vector_speed():
    model, a = sa.step_model(state=(0.5, 2), shocks=3, a=ANY)(natural), np.linspace(0.1, 0.9, 70)
    noise = np.stack([shocks(which, 70, 263) for which in range(3)], axis=-1)
    with warnings.catch_warnings(action="error", category=sa.SlowStepWarning):
        paths = sa.Task(model, length=263).paths({"a": a})
    for row in (0, 17, 63, 69):
        state, expected = (0.5, 2), []
        for shock in noise[row]:
            state, observed = natural((a[row],), state, shock)
            expected.append(observed)
        np.testing.assert_allclose(paths[row], expected, atol=1e-4)


def count(theta, state, shocks):
    return (state[0] + 1,), state[0] + theta[0]


@given(st.integers(0, 70), st.integers(2, 100), st.integers(1, 140))
def test_every_period_of_every_lane_lands_in_its_place(burn_in, length, n):
    task = sa.Task(sa.step_model(state=1, shocks=0, burn_in=burn_in, a=ANY)(count), "mean", length)
    np.testing.assert_array_equal(
        task.paths({"a": 1000 * np.arange(n)}), np.add.outer(1000 * np.arange(n), burn_in + np.arange(length))
    )


def test_a_step_that_cannot_vectorise_is_told_why():
    unique = np.random.default_rng().random()  # so that it compiles, and is not served from disk
    model = sa.step_model(a=ANY)(lambda theta, state, shocks: ((), math.atan(shocks[0]) + unique - unique))
    with pytest.warns(sa.SlowStepWarning, match="atan"):
        sa.Task(model).paths()


def test_a_diverged_path_is_not_made_finite():
    model = sa.step_model(state=(1,), a=sa.Uniform(0, 3))(lambda t, s, z: ((s[0] * t[0],), sa.log(s[0]) + z[0]))
    paths = sa.Task(model).paths({"a": [1.0, 2.0, -1.0]})
    assert np.isfinite(paths).all(axis=1).tolist() == [True, False, False]


def logit(theta, state, shocks):
    up, down = math.exp(theta[0] * shocks[0]), math.exp(-theta[0] * shocks[0])
    return (), np.clip(up / (up + down), 0.1, None)


def test_a_path_that_overflows_single_precision_is_run_again_in_double():
    b = np.linspace(1, 100, 100)
    paths = sa.Task(sa.step_model(shocks=3, b=ANY)(logit), length=500).paths({"b": b})
    np.testing.assert_allclose(paths, special.expit(2 * b[:, None] * shocks(0, 100, 500)).clip(0.1), atol=1e-5)


def large_level(theta, state, shocks):
    price = state[0] + 0.01 * shocks[0]
    return (price,), 100 * (price - state[0])


def test_a_step_that_needs_double_precision_gets_it():
    with pytest.warns(sa.SlowStepWarning, match="double precision"):
        paths = sa.Task(sa.step_model(state=(1e6,), shocks=3, a=ANY)(large_level), length=500).paths(n=5)
    np.testing.assert_allclose(paths, shocks(0, 5, 500), atol=1e-5)
