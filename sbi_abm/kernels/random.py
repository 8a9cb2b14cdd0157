"""Random numbers made inside vector loops.

A step model's lane owns a xoshiro128++ generator (Blackman and Vigna). An agent-level model hashes one key a period
with each agent's number, so that its agents need no generator state.
"""

from typing import Any

import numpy as np

from sbi_abm.kernels.jit import inline
from sbi_abm.kernels.maths import float_of, log_of_positive

f32 = np.float32
i32 = np.int32
u32 = np.uint32
u64 = np.uint64
Words = tuple[u32, u32, u32, u32]
GOLDEN = u64(0x9E3779B97F4A7C15)


def scramble(z: Any) -> Any:
    """SplitMix64's finaliser, for a uint64 or an array of them: neighbours become unrelated."""
    z = (z ^ (z >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return z ^ (z >> u64(31))


_scramble = inline(scramble)


@inline
def seed_words(key: u64) -> Words:
    first, second = _scramble(key + GOLDEN), _scramble(key + GOLDEN + GOLDEN)
    return u32(first), u32(first >> u64(32)), u32(second), u32(second >> u64(32))


@inline
def _rotate(x: Any, k: int) -> u32:
    return u32((u32(x) << u32(k)) | (u32(x) >> u32(32 - k)))


@inline
def next_word(words: Words) -> tuple[Words, u32]:
    """One step of xoshiro128++: the new state, and 32 random bits."""
    a, b, c, d = words
    bits = u32(_rotate(a + d, 7) + a)
    c, d = u32(c ^ a), u32(d ^ b)
    return (u32(a ^ d), u32(b ^ c), u32(c ^ (b << u32(9))), _rotate(d, 11)), bits


@inline
def box_muller(radius_bits: u32, angle_bits: u32) -> tuple[f32, f32]:
    """Two independent standard normals, reaching out to 6.6 standard deviations."""
    uniform = (f32(i32(radius_bits >> u32(1))) + f32(0.5)) * f32(2.0**-31)
    radius = np.sqrt(abs(f32(2) * log_of_positive(uniform)))
    # The angle lies in a half circle, where short series are accurate; the lowest bit picks the half.
    x = f32(i32(angle_bits)) * f32(np.pi / 2**32)
    q = x * x
    sine_tail = f32(-1 / 5040) + q * (f32(1 / 362880) + q * f32(-1 / 39916800))
    cosine_tail = f32(-1 / 720) + q * (f32(1 / 40320) + q * f32(-1 / 3628800))
    sine = x + x * q * (f32(-1 / 6) + q * (f32(1 / 120) + q * sine_tail))
    cosine = f32(1) + q * (f32(-1 / 2) + q * (f32(1 / 24) + q * cosine_tail))
    return (radius if angle_bits & u32(1) else -radius) * cosine, radius * sine


@inline
def _hash(key: Any, counter: Any) -> u32:
    """Wellons's low-bias 32-bit hash of a Weyl sequence."""
    x = u32(u32(key) + u32(counter) * u32(0x9E3779B9))
    x = u32((x ^ (x >> u32(16))) * u32(0x7FEB352D))
    x = u32((x ^ (x >> u32(15))) * u32(0x846CA68B))
    return u32(x ^ (x >> u32(16)))


@inline
def random_key(rng: np.random.Generator) -> u32:
    """A key for `uniform_pair` or `normal_pair`. Draw a new one for each period and each use.

    Args:
        rng: The generator that the model was given.

    Returns:
        32 random bits.

    Example:
        >>> key = sa.random_key(np.random.default_rng(0))
        >>> sa.uniform_pair(key, 7) == sa.uniform_pair(key, 7)
        True
    """
    return u32(rng.random() * 2.0**32)


@inline
def _centred(bits: u32) -> f32:
    """The low 16 bits, placed in the mantissa of a float in [2, 4), as a point of a grid symmetric about zero."""
    return float_of(i32(((bits & u32(0xFFFF)) << u32(7)) | u32(0x40000040))) - f32(3)


@inline
def uniform_pair(key: u32, agent: int) -> tuple[f32, f32]:
    """Two independent U(-1, 1) numbers of 16 bits each for this agent.

    Args:
        key: From `random_key`.
        agent: The agent's number. The same key and agent give the same pair.

    Returns:
        The pair, in single precision.

    Example:
        >>> whim, _ = sa.uniform_pair(sa.random_key(np.random.default_rng(0)), 7)
        >>> -1 <= whim <= 1
        True
    """
    bits = _hash(key, agent)
    return _centred(bits), _centred(u32(bits >> u32(16)))


@inline
def normal_pair(key: u32, agent: int) -> tuple[f32, f32]:
    """Two independent N(0, 1) numbers for this agent.

    Args:
        key: From `random_key`.
        agent: The agent's number. The same key and agent give the same pair.

    Returns:
        The pair, in single precision.

    Example:
        >>> key = sa.random_key(np.random.default_rng(0))
        >>> np.std([sa.normal_pair(key, agent) for agent in range(1000)], axis=0).round(1)
        array([1., 1.])
    """
    return box_muller(_hash(key, 2 * agent), _hash(key, 2 * agent + 1))
