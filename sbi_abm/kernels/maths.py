"""Single-precision `exp`, `log` and their kin as short polynomials.

A call into the C maths library stops a loop from vectorising; these do not. From plain Python each is numpy's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload

from sbi_abm.kernels.jit import INLINE, inline

f32 = np.float32
i32 = np.int32
LN2_HIGH = 0.693359375  # ln 2 in two parts; this one times any exponent is exact
LN2_LOW = np.log(2) - LN2_HIGH
SQRT_HALF_BITS = int(f32(np.sqrt(0.5)).view(i32))
TINY = np.finfo(f32).tiny


def _reinterpret(source: types.Type, target: types.Type) -> Any:
    def define(typing_context: Any, value: types.Type) -> tuple:
        return target(source), lambda context, builder, _, args: builder.bitcast(
            args[0], context.get_value_type(target)
        )

    return intrinsic(define)


bits_of = _reinterpret(types.float32, types.int32)
float_of = _reinterpret(types.int32, types.float32)


def _standing_in_for(reference: Callable) -> Callable[[Callable], Callable]:
    """Compiled calls on a number run the decorated polynomial; all other calls run `reference`."""

    def decorate(polynomial: Callable) -> Callable:
        def function(x: Any) -> Any:
            return reference(x)

        def choose(x: Any) -> Callable:
            return polynomial if isinstance(x, types.Number) else function

        function.__name__ = function.__qualname__ = polynomial.__name__
        function.__doc__ = polynomial.__doc__
        overload(function, jit_options=INLINE, strict=False)(choose)  # type: ignore[arg-type]
        return function

    return decorate


@inline
def _expm1_near_zero(r: f32) -> f32:
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    return r + r * r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail))


@_standing_in_for(np.exp)
def exp(x: Any) -> Any:
    """e^x as 2^n e^r with |r| < 0.35. Zero below -87, infinite above 88.

    Args:
        x: A number, which is taken in single precision.

    Returns:
        The result. Inside `sa.jit` it does not keep a loop from vectorising.

    Example:
        >>> round(float(sa.exp(1.0)), 3)
        2.718
    """
    v = f32(x)
    n = np.rint(v * f32(1 / np.log(2)))
    r = v - n * f32(LN2_HIGH) - n * f32(LN2_LOW)
    two_to_n = float_of(i32(bits_of(n + f32(2**23 + 127)) << 23))
    y = (f32(1) + _expm1_near_zero(r)) * two_to_n
    y = f32(0) if v < f32(-87) else y
    return f32(np.inf) if v > f32(88) else y


@inline
def exponent_and_mantissa(v: f32) -> tuple[i32, f32]:
    """n and m of a positive, finite v = 2^n m, where m lies within a factor of sqrt(2) of one."""
    shifted = i32(bits_of(v) - SQRT_HALF_BITS)
    return i32(shifted >> 23), float_of(i32((shifted & 0x7FFFFF) + SQRT_HALF_BITS))


@inline
def log_of_positive(v: f32) -> f32:
    """log v for a positive, finite v = 2^n m, from the series of atanh((m - 1) / (m + 1))."""
    n, m = exponent_and_mantissa(v)
    s = (m - f32(1)) / (m + f32(1))
    q = s * s
    series = f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * (f32(2 / 7) + q * f32(2 / 9))))
    return f32(n) * f32(np.log(2)) + s * series


@_standing_in_for(np.log)
def log(x: Any) -> Any:
    """The natural logarithm.

    Args:
        x: A number, which is taken in single precision.

    Returns:
        The result. Inside `sa.jit` it does not keep a loop from vectorising.

    Example:
        >>> round(float(sa.log(10.0)), 3)
        2.303
    """
    v = f32(x)
    y = log_of_positive(v) if v < f32(np.inf) else v
    y = f32(-np.inf) if v < TINY else y
    return f32(np.nan) if v < f32(0) else y


@_standing_in_for(np.expm1)
def expm1(x: Any) -> Any:
    """e^x - 1, accurate near zero."""
    v = f32(x)
    return _expm1_near_zero(v) if abs(v) < f32(0.35) else exp(v) - f32(1)


@_standing_in_for(np.log1p)
def log1p(x: Any) -> Any:
    """log(1 + x), with the rounding of 1 + x put back."""
    v = f32(x)
    u = f32(1) + v
    return log(u) + ((v - (u - f32(1))) / u if abs(v) < f32(0.5) else f32(0))


@_standing_in_for(np.tanh)
def tanh(x: Any) -> Any:
    """The hyperbolic tangent.

    Args:
        x: A number, which is taken in single precision.

    Returns:
        The result. Inside `sa.jit` it does not keep a loop from vectorising.

    Example:
        >>> round(float(sa.tanh(0.5)), 3)
        0.462
    """
    v = f32(x)
    e = expm1(f32(-2) * abs(v))
    return np.copysign(e / (e + f32(2)), v)


@inline
def clip(x: Any, low: Any, high: Any) -> Any:
    """numpy's, for the numbers that numba's does not take. NaN stays NaN."""
    if low is not None:
        x = low if x < low else x
    if high is not None:
        x = high if x > high else x
    return x


@inline
def where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    return chosen if condition else otherwise


@inline
def power(x: Any, y: Any) -> Any:
    """x^y for a real exponent."""
    base, exponent = f32(x), f32(y)
    size = f32(1) if exponent == f32(0) else exp(exponent * log(abs(base)))
    half = f32(0.5) * exponent
    signed = size if half == np.rint(half) else -size
    of_negative = signed if exponent == np.rint(exponent) else f32(np.nan)
    return of_negative if base < f32(0) else size
