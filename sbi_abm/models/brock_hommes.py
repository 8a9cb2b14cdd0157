"""Brock and Hommes (1998) with four strategies, as in Dyer, Cannon, Farmer and Schmon (2022).

Strategy h forecasts g_h x + b_h, and is chosen by a softmax of its last profit. x is the price less its fundamental.
"""

from math import exp

from sbi_abm.models.priors import LogUniform, Uniform
from sbi_abm.models.step import step_model

R = 1.01  # gross interest
G4 = 1.01  # g1 = b1 = b4 = 0
SIGMA = 0.04


@step_model(
    state=3,
    shocks=1,
    observes="levels",
    moments="dynamics",
    g2=Uniform(0, 1, default=0.9, meaning="trend weight of strategy 2"),
    b2=Uniform(0, 1, default=0.2, meaning="bias of strategy 2"),
    g3=Uniform(0, 1, default=0.9, meaning="trend weight of strategy 3"),
    b3=Uniform(-1, 0, default=-0.2, meaning="bias of strategy 3"),
    beta=LogUniform(1, 300, default=120, meaning="intensity of choice"),
)
def brock_hommes(theta: tuple, state: tuple, shocks: tuple) -> tuple[tuple, float]:
    """Four forecasting rules chosen by past profit; the price level is observed."""
    g2, b2, g3, b3, beta = theta
    x, x_1, x_2 = state
    # Profits less that of strategy 1, which the softmax ignores.
    scale = beta * (x - R * x_1)
    u2, u3, u4 = scale * (g2 * x_2 + b2), scale * (g3 * x_2 + b3), scale * G4 * x_2
    top = max(0.0, u2, u3, u4)
    n1, n2, n3, n4 = exp(-top), exp(u2 - top), exp(u3 - top), exp(u4 - top)
    forecast = (n2 * (g2 * x + b2) + n3 * (g3 * x + b3) + n4 * G4 * x) / (n1 + n2 + n3 + n4)
    new = (forecast + SIGMA * shocks[0]) / R
    return (new, x, x_1), new
