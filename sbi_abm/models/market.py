"""The default model: 1,000 individual agents of three kinds move one log price.

Momentum traders chase recent moves, fundamentalists trade towards value, and noise traders trade at random but grow
excited when speculative order flow is one-sided; the more of them are excited, the more all of them stake. Falls
may frighten them more than rises, they may unwind part of a trade the next day, and headlines move the price at once.
The numbered comments are the lines of the day in docs/models.md.
"""

import numpy as np

from sbi_abm.kernels import exp, jit, log, normal_pair, random_key, uniform_pair
from sbi_abm.models.model import model
from sbi_abm.models.priors import LogUniform, Uniform

f32 = np.float32
AGENTS = 1000
FUNDAMENTALISTS = AGENTS // 4
RETURNS, VOLUME, EXCITEMENT, MISPRICING = range(4)

FRIGHT_RATE = 1 / 8  # the fright of a fall fades within days, where attention lasts for months
HEADLINE_DAYS = 0.02  # the share of days that have one
BAD_HEADLINES = 0.55  # the share of those that are falls
HEADLINE_SPREAD = 0.7  # the sd of the log of their size

# What moves volume and not the price. The values make it look like that of the S&P 500 and the NASDAQ in 1999-2018.
ROUTINE = 1.8  # orders that cancel each other, as a multiple of the noise traders' on an ordinary day
BUSTLE_SD = 0.115  # of the daily shock to the log of how busy the market is, apart from its excitement
BUSTLE_PERSISTENCE = 0.42
THIN_BELOW = -2.33  # the normal draw that makes one day in a hundred a half day, which takes 1 off that log
GROWTH_SD = 0.04  # how far steady growth keeps volume from its trailing mean: 8% a year
VOLUME_SPAN = 250  # days in the trailing mean, as for real volume


@jit
def _group(size: int, fastest: float, slowest: float, lowest: float, highest: float) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's rate and threshold. Idle agents, who never cross theirs, pad the group to whole vectors."""
    padded = -(-size // 64) * 64
    rate, threshold = np.zeros(padded, f32), np.zeros(padded, f32)
    for i in range(padded):
        rate[i] = fastest * (slowest / fastest) ** ((i + 0.5) / size) if i < size else 1.0
        threshold[i] = lowest + (highest - lowest) * (0.6180339887 * (i + 0.5) % 1) if i < size else np.inf
    return rate, threshold


@jit
def _relative_volume(orders: np.ndarray, key: np.uint32) -> None:
    """Turns each day's gross orders into the log of volume over its trailing mean, in place (lines 14 to 16)."""
    days = len(orders)
    bustle = np.empty(days, f32)
    trailing = np.empty(days, f32)
    # The agents have used this key's lower numbers.
    growth = f32(GROWTH_SD) * normal_pair(key, AGENTS)[0]
    # Only the two recursions must go day by day. Kept apart from them, the other loops vectorise.
    for day in range(days):
        shock, draw = normal_pair(key, AGENTS + 1 + day)
        bustle[day] = f32(BUSTLE_SD) * shock - f32(draw < f32(THIN_BELOW))
    level = f32(0)
    for day in range(days):
        level = f32(BUSTLE_PERSISTENCE) * level + bustle[day]
        bustle[day] = level
    for day in range(days):
        orders[day] *= exp(bustle[day])
    level = orders[0]
    for day in range(days):
        level = f32(1 - 2 / (VOLUME_SPAN + 1)) * level + f32(2 / (VOLUME_SPAN + 1)) * orders[day]
        trailing[day] = level
    for day in range(days):
        orders[day] = log(orders[day] / trailing[day]) + growth


@jit
def _headline(key: np.uint32) -> np.float32:
    """The day's, in units of a typical one; on most days zero. The agents have used this key's lower numbers."""
    chance, side = uniform_pair(key, AGENTS)
    if chance > f32(2 * HEADLINE_DAYS - 1):
        return f32(0)
    size = exp(f32(HEADLINE_SPREAD) * normal_pair(key, AGENTS)[0])
    return -size if side < f32(2 * BAD_HEADLINES - 1) else size


@model(
    burn_in=500,
    period="daily",
    observes={"returns": "returns"},
    hidden=("volume", "excitement", "mispricing"),
    moments=("default", "signed"),
    p_mom=Uniform(0.05, 0.35, default=0.25, meaning="share of momentum traders"),
    alpha_mom=Uniform(0, 1.5, default=0.8, meaning="how hard they chase"),
    kappa_fund=LogUniform(0.005, 0.5, default=0.05, meaning="fundamentalists' reversion speed"),
    sigma_noise=LogUniform(0.15, 3, default=0.7, meaning="scale of random order flow, percent"),
    interaction=Uniform(0, 0.9, default=0.65, meaning="feedback from excitement to stakes"),
    memory=LogUniform(30, 3000, default=300, meaning="longest attention span, days"),
    herding=LogUniform(0.02, 0.35, default=0.1, meaning="same-day reaction to the crowd"),
    fear=Uniform(-0.5, 1.5, default=0, meaning="how much more falls excite than rises"),
    headlines=Uniform(0, 4, default=0, meaning="size of news that moves the price at once"),
    unwinding=Uniform(0, 0.2, default=0, meaning="share of a noise trade undone the next day"),
)
@jit
def market(theta: np.ndarray, length: int, rng: np.random.Generator, with_hidden: bool = True) -> np.ndarray:
    """Momentum traders, fundamentalists and excitable noise traders: 1,000 individual agents."""
    p_mom, alpha_mom, kappa_fund, sigma, interaction, memory, herding, fear, headlines, unwinding = theta
    chasers = round(p_mom * AGENTS)
    noise_traders = AGENTS - FUNDAMENTALISTS - chasers
    if chasers < 0 or noise_traders < 1:
        raise ValueError("p_mom must be at least 0 and below 0.75")
    trend_rate, trend_threshold = _group(chasers, 1.0, 1 / 3, 0.0, 2 * sigma)
    learning_rate, value_threshold = _group(FUNDAMENTALISTS, 1.0, 1 / 5, 0.0, 2 * sigma)
    attention_rate, attention_threshold = _group(noise_traders, 1 / 30, 1 / memory, -5.0, 5.0)

    # Gaps stand in for price levels, which would outgrow single precision.
    trend, lag_behind_value = np.zeros(len(trend_rate), f32), np.zeros(len(learning_rate), f32)
    attention, sensitivity = np.zeros(len(attention_rate), f32), np.zeros(len(attention_rate), f32)
    key, shared_attention, whims = random_key(rng), rng.standard_normal(), f32(0)
    for i in range(noise_traders):
        attention[i] = shared_attention
        sensitivity[i] = np.sqrt(attention_rate[i] * (2 - attention_rate[i]))
        whims += uniform_pair(key, i)[1]
    first_key = key
    outputs = np.empty((4 if with_hidden else 1, length), f32)
    gross_whims = f32(np.sqrt(3 * noise_traders) / 2)  # the mean sum of their sizes, for a stake of one
    r, value_less_price, stake = f32(0), f32(0), f32(sigma)
    weight_of_size = f32(np.cos(fear))
    weight_of_falls = f32(np.sin(fear))
    fright = last_stake = last_whim = f32(0)

    for day in range(length):
        news = f32(sigma * rng.standard_normal())  # 1
        value_less_price += news
        chasing, reverting = f32(0), f32(0)
        for i in range(len(trend)):  # 2, 3
            m = trend[i] + trend_rate[i] * (r - trend[i])
            trend[i] = m
            chasing += m if abs(m) > trend_threshold[i] else f32(0)
        for i in range(len(lag_behind_value)):  # 4, 5
            lag = (f32(1) - learning_rate[i]) * (lag_behind_value[i] + news)
            lag_behind_value[i] = lag
            reverting += value_less_price - lag if abs(value_less_price - lag) > value_threshold[i] else f32(0)
        momentum = f32(alpha_mom / AGENTS) * chasing
        z = f32(np.sqrt(3 / noise_traders)) * whims  # 6
        flow = z + momentum / stake
        surprise = (min(flow**2, f32(16)) - f32(1)) * f32(0.5**0.5)  # 7
        crowd = f32(herding) * surprise
        if fear != 0:  # here and below, a behaviour that is off must not even change the rounding
            fall = -weight_of_falls * min(max(flow, f32(-4)), f32(4))
            surprise = weight_of_size * surprise + fall
            crowd = f32(herding) * surprise + fright
            fright += f32(FRIGHT_RATE) * (fall - fright)

        # One hash gives a noise trader today's attention shock and tomorrow's whim, so 6, 8 and 9 share a pass.
        key = random_key(rng)
        excited = whims = f32(0)
        for i in range(len(attention)):
            shock, whim = uniform_pair(key, i)
            excited += f32(1) if attention[i] + crowd > attention_threshold[i] else f32(0)  # 8
            attention[i] = (f32(1) - attention_rate[i]) * attention[i] + sensitivity[i] * (surprise + shock)  # 9
            whims += whim if sensitivity[i] > f32(0) else f32(0)
        stake = f32(sigma) * exp(f32(8 * interaction) * (excited / f32(noise_traders) - f32(0.5)))  # 10
        r = stake * z + momentum + f32(kappa_fund / FUNDAMENTALISTS) * reverting  # 11
        if unwinding != 0:
            r -= f32(unwinding) * last_stake * last_whim
            last_stake = stake
            last_whim = z
        value_less_price -= r
        if headlines != 0:
            r += f32(headlines * sigma) * _headline(key)  # 12, which moves value and price alike
        outputs[RETURNS, day] = r
        if with_hidden:
            speculation = f32(alpha_mom / AGENTS) * abs(chasing) + f32(kappa_fund / FUNDAMENTALISTS) * abs(reverting)
            outputs[VOLUME, day] = gross_whims * (stake + f32(ROUTINE * sigma)) + abs(speculation) + abs(r)  # 13
            outputs[EXCITEMENT, day] = excited
            outputs[MISPRICING, day] = -value_less_price
    if with_hidden:
        for day in range(length):  # in the loop above, this division would change how line 10 rounds
            outputs[EXCITEMENT, day] /= f32(noise_traders)
        _relative_volume(outputs[VOLUME], first_key)
    return outputs.T
