"""The behavioural New Keynesian model of Kukacka and Sacht (2023, Journal of Economic Dynamics and Control 146).

    gap       = E gap - tau (rate - E inflation) + shock
    inflation = NU E inflation + kappa gap + shock
    rate      = phi_y gap + phi_pi inflation + shock

Each expectation E is a mean of three rules of thumb, weighted by how well each forecast the last period.
"""

from math import exp

from sbi_abm.models.priors import LogUniform, Uniform
from sbi_abm.models.step import step_model

NU = 0.99  # the discount factor


def _expectation(past: tuple, periods: float, eta: float, iota: float, mu: float, gamma: float) -> tuple[float, tuple]:
    """The forecast of one variable, and the three rules' own. `past` is its part of the state."""
    last, before, total, adaptive, trend, anchor = past
    miss_adaptive = (adaptive - last) ** 2
    miss_trend = (trend - last) ** 2
    miss_anchor = (anchor - last) ** 2
    best = min(miss_adaptive, miss_trend, miss_anchor)  # taken off each, so that the weights cannot all underflow
    weight_adaptive = exp(-gamma * (miss_adaptive - best))
    weight_trend = exp(-gamma * (miss_trend - best))
    weight_anchor = exp(-gamma * (miss_anchor - best))

    adaptive = eta * last + (1 - eta) * adaptive
    trend = last + iota * (last - before)
    anchor = mu * (total / max(periods, 1) + last) + last - before
    weighted = weight_adaptive * adaptive + weight_trend * trend + weight_anchor * anchor
    return weighted / (weight_adaptive + weight_trend + weight_anchor), (adaptive, trend, anchor)


@step_model(
    state=13,
    shocks=3,
    burn_in=1000,
    period="quarterly",
    observes="levels",
    series=("gap", "inflation", "rate"),
    held=("sigma_gap", "sigma_inflation", "sigma_rate"),
    tau=Uniform(0, 1, default=0.371, meaning="the gap's response to the real rate"),
    kappa=Uniform(0, 1, default=0.213, meaning="inflation's response to the gap"),
    phi_y=Uniform(0, 1, default=0.709, meaning="the rate's response to the gap"),
    phi_pi=Uniform(1, 3, default=1.914, meaning="the rate's response to inflation"),
    eta=Uniform(0, 1, default=0.65, meaning="the adaptive rule's weight on the last value"),
    iota=Uniform(0, 2, default=0.85, meaning="how far the trend rule extrapolates"),
    mu=Uniform(0, 1, default=0.5, meaning="the anchoring rule's weight on its anchor"),
    gamma=Uniform(0, 5, default=1.0, meaning="intensity of choice among the rules"),
    sigma_gap=LogUniform(0.05, 3, default=0.543, meaning="sd of the shock to the gap"),
    sigma_inflation=LogUniform(0.05, 3, default=0.240, meaning="sd of the shock to inflation"),
    sigma_rate=LogUniform(0.05, 3, default=0.151, meaning="sd of the shock to the rate"),
)
def behavioural_nk(theta: tuple, state: tuple, shocks: tuple) -> tuple[tuple, tuple]:
    """Output gap, inflation and interest rate, with expectations that switch among three rules of thumb."""
    tau, kappa, phi_y, phi_pi, eta, iota, mu, gamma, sigma_gap, sigma_inflation, sigma_rate = theta
    periods = state[0]
    gaps = state[1:7]  # the last two values, the sum of all, and each rule's last forecast
    inflations = state[7:13]
    expected_gap, gap_rules = _expectation(gaps, periods, eta, iota, mu, gamma)
    expected_inflation, inflation_rules = _expectation(inflations, periods, eta, iota, mu, gamma)

    # The three equations hold at once: put those of the rate and of inflation into the gap's.
    cost_push = NU * expected_inflation + sigma_inflation * shocks[1]
    policy_shock = sigma_rate * shocks[2]
    demand = expected_gap + tau * expected_inflation + sigma_gap * shocks[0]
    gap = (demand - tau * (phi_pi * cost_push + policy_shock)) / (1 + tau * (phi_y + phi_pi * kappa))
    inflation = cost_push + kappa * gap
    rate = phi_y * gap + phi_pi * inflation + policy_shock

    gaps = (gap, gaps[0], gaps[2] + gap, *gap_rules)
    inflations = (inflation, inflations[0], inflations[2] + inflation, *inflation_rules)
    return (periods + 1, *gaps, *inflations), (gap, inflation, rate)
