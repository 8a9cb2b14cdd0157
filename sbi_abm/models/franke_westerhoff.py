"""Franke and Westerhoff (2012): traders switch between a fundamentalist and a chartist rule by discrete choice.

p is the log price, whose fundamental value is zero, and a is the attractiveness of fundamentalism. The hidden
series `chartists` is their share of the traders who made the period's return.
"""

from math import exp, expm1

from sbi_abm.models.priors import LogUniform, Uniform
from sbi_abm.models.step import step_model

MU = 0.01  # the market maker's price impact


@step_model(
    state=3,
    shocks=2,
    burn_in=500,
    period="daily",
    observes={"returns": "returns"},
    hidden=("chartists",),
    phi=LogUniform(0.01, 1, default=0.12, meaning="fundamentalists' reaction to mispricing"),
    chi=Uniform(0, 5, default=1.5, meaning="chartists' reaction to the last move"),
    alpha_0=Uniform(-1, 1, default=-0.327, meaning="predisposition to fundamentalism"),
    alpha_n=Uniform(0, 3, default=1.79, meaning="herding"),
    alpha_p=LogUniform(0.5, 300, default=18.43, meaning="pull of mispricing towards fundamentalism"),
    sigma_f=LogUniform(0.1, 4, default=0.758, meaning="noise in fundamentalists' demand"),
    sigma_c=LogUniform(0.3, 10, default=2.087, meaning="noise in chartists' demand"),
)
def franke_westerhoff(theta: tuple, state: tuple, shocks: tuple) -> tuple[tuple, tuple]:
    """Fundamentalists and chartists who switch by herding, predisposition and mispricing (DCA-HPM)."""
    phi, chi, alpha_0, alpha_n, alpha_p, sigma_f, sigma_c = theta
    p, move, a = state
    n_f = 1 / (1 + exp(-a))
    n_c = 1 - n_f
    a = alpha_0 + alpha_n * (n_f - n_c) + alpha_p * p**2
    d_f = -phi * p + sigma_f * shocks[0]
    d_c = chi * move + sigma_c * shocks[1]
    move = MU * (n_f * d_f + n_c * d_c)
    return (p + move, move, a), (100 * move, n_c)


@step_model(
    state=9,
    shocks=2,
    burn_in=500,
    period="daily",
    observes={"returns": "returns"},
    hidden=("chartists",),
    phi=LogUniform(0.1, 3, default=1.0, meaning="fundamentalists' reaction to mispricing"),
    chi=Uniform(0, 5, default=0.9, meaning="chartists' reaction to the last move"),
    eta=Uniform(0.9, 0.998, default=0.987, meaning="memory of past profits"),
    alpha_w=LogUniform(100, 30_000, default=2668, meaning="pull of the more profitable rule"),
    alpha_0=Uniform(0, 4, default=2.1, meaning="predisposition to fundamentalism"),
    sigma_f=LogUniform(0.1, 4, default=0.752, meaning="noise in fundamentalists' demand"),
    sigma_c=LogUniform(0.3, 10, default=1.726, meaning="noise in chartists' demand"),
)
def franke_westerhoff_wp(theta: tuple, state: tuple, shocks: tuple) -> tuple[tuple, tuple]:
    """Fundamentalists and chartists who switch by wealth and predisposition (DCA-WP)."""
    phi, chi, eta, alpha_w, alpha_0, sigma_f, sigma_c = theta
    p, move, a, w_f, w_c, d_f_1, d_c_1, d_f_2, d_c_2 = state
    gain = -exp(p) * expm1(-move)  # exp(p_t) - exp(p_{t-1}), without the cancellation
    w_f = eta * w_f + (1 - eta) * gain * d_f_2
    w_c = eta * w_c + (1 - eta) * gain * d_c_2
    n_f = 1 / (1 + exp(-a))
    a = alpha_w * (w_f - w_c) + alpha_0
    d_f = -phi * p + sigma_f * shocks[0]
    d_c = chi * move + sigma_c * shocks[1]
    move = MU * (n_f * d_f + (1 - n_f) * d_c)
    return (p + move, move, a, w_f, w_c, d_f, d_c, d_f_1, d_c_1), (100 * move, 1 - n_f)
