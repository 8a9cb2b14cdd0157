"""Vectorisable maths and random numbers, and the engine that runs a scalar step across SIMD lanes."""

from sbi_abm.kernels.jit import jit
from sbi_abm.kernels.maths import exp, log, tanh
from sbi_abm.kernels.random import normal_pair, random_key, uniform_pair

__all__ = ["exp", "jit", "log", "normal_pair", "random_key", "tanh", "uniform_pair"]
