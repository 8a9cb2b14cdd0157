import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import sbi_abm as sa
from sbi_abm.models.priors import Prior

PAIRS = [
    (sa.Uniform(-1, 3), stats.uniform(-1, 4)),
    (sa.LogUniform(1e-4, 1e4), stats.loguniform(1e-4, 1e4)),
    (sa.TruncatedNormal(1, 2, 0, 4), stats.truncnorm(-0.5, 1.5, 1, 2)),
    (sa.TruncatedNormal(1, 2), stats.norm(1, 2)),
]


@pytest.mark.parametrize(("marginal", "law"), PAIRS)
@given(st.floats(0.001, 0.999))
def test_priors_agree_with_scipy(marginal, law, unit):
    prior = Prior.from_record(Prior({"x": marginal}).to_record())
    theta = prior.from_unit(np.array([unit]))
    assert theta[0] == pytest.approx(law.ppf(unit), rel=1e-9, abs=1e-12)
    assert prior.log_prob(theta) == pytest.approx(law.logpdf(theta[0]))
    assert prior.from_normal(prior.to_normal(theta)) == pytest.approx(theta, rel=1e-9, abs=1e-9)


def test_a_value_on_the_bound_has_a_finite_score_and_one_beyond_has_no_density():
    prior = Prior({"x": sa.LogUniform(1, 2)})
    assert np.isfinite(prior.to_normal(np.array([[1.0], [2.0]]))).all()
    assert (prior.log_prob(np.array([[-1.0], [2.1]])) == -np.inf).all()


@sa.model(a=sa.Share(), scale=sa.Uniform(1, 2), b=sa.Share(), c=sa.Share())
def with_shares(theta, length, rng):
    return rng.normal(size=length)


def test_shares_are_uniform_on_the_simplex():
    prior, unit = sa.Task(with_shares).prior, np.random.default_rng(0).random((5000, 4))
    theta = prior.from_unit(unit)
    shares = theta[:, [0, 2, 3]]
    for column in [*shares.T, 1 - shares.sum(axis=1)]:
        assert stats.kstest(column, stats.beta(1, 3).cdf).pvalue > 0.001
    np.testing.assert_allclose(prior.to_unit(theta), unit, atol=1e-8)
    assert prior.log_prob(np.array([[0.2, 1.5, 0.3, 0.4], [0.4, 1.5, 0.4, 0.4]])).tolist() == pytest.approx(
        [np.log(6), -np.inf]
    )


def test_a_fixed_share_leaves_the_rest_less():
    task = sa.Task(with_shares).replace(fixed={"a": 0.4}).replace(length=300)
    assert task.prior.from_unit(np.random.default_rng(0).random((2000, 3)))[:, 1:].sum(axis=1).max() == pytest.approx(
        0.6, abs=0.01
    )
    with pytest.raises(sa.InputError, match="sum to too much"):
        sa.Task(with_shares, prior={"a": sa.Uniform(0, 0.5)})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sa.Uniform(1, 1), "empty"),
        (lambda: sa.Uniform(0, np.inf), "finite"),
        (lambda: sa.Uniform("0", 1), "number"),
        (lambda: sa.LogUniform(0, 1), "above zero"),
        (lambda: sa.TruncatedNormal(0, 0), "sd"),
        (lambda: sa.model(print), "in brackets"),
        (lambda: sa.Task(prior=sa.Uniform(0, 1)), "dict by parameter name"),
        (lambda: sa.model()(print), "empty"),
        (lambda: sa.model(a=(0, 1))(print), "Uniform"),
    ],
)
def test_a_wrong_prior_is_refused(make, message):
    with pytest.raises(sa.InputError, match=message):
        make()
