"""GJR-GARCH(1, 1) with Student-t shocks: no agents, and the statistical yardstick that an ABM has to beat.

    r = sqrt(h) t,    h' = omega + (alpha + gamma [r < 0]) r^2 + beta h

The parameters are arranged so that every point of the prior is stationary:
alpha = reaction (1 - asymmetry), gamma = 2 reaction asymmetry, beta = 1 - decay - reaction, omega = decay sigma^2.
"""

from math import expm1, sqrt

from sbi_abm.models.priors import LogUniform, Uniform
from sbi_abm.models.step import step_model


@step_model(
    state=(1.0,),
    shocks=2,
    burn_in=500,
    period="daily",
    moments=("default", "signed"),
    sigma=LogUniform(0.2, 6, default=1.1, meaning="long-run daily volatility, percent"),
    decay=LogUniform(0.002, 0.3, default=0.015, meaning="daily decay of a volatility shock"),
    reaction=Uniform(0.005, 0.2, default=0.08, meaning="weight of the last squared return"),
    asymmetry=Uniform(-0.5, 1, default=0.5, meaning="how much more a fall counts than a rise"),
    nu=LogUniform(3, 40, default=7, meaning="degrees of freedom of the shocks"),
)
def garch(theta: tuple, state: tuple, shocks: tuple) -> tuple[tuple, float]:
    """GJR-GARCH with Student-t shocks: the statistical yardstick."""
    sigma, decay, reaction, asymmetry, nu = theta
    (h,) = state  # in units of sigma^2
    # Bailey's polar method: stretching the radius of a normal pair gives Student's t, here with unit variance.
    radius_sq = shocks[0] ** 2 + shocks[1] ** 2 + 1e-12
    r = shocks[0] * sqrt(h * (nu - 2) * expm1(radius_sq / nu) / radius_sq)
    weight = reaction * (1 + asymmetry if r < 0 else 1 - asymmetry)
    return (decay + weight * r**2 + (1 - decay - reaction) * h,), sigma * r
