"""Calibrate agent-based market models to real returns.

Each name is imported on first use, so that `import sbi_abm` is instant and torch loads only when a network does.
"""

from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "errors": "InputError ModelError",
    "kernels": "exp log tanh jit random_key uniform_pair normal_pair",
    "kernels.lanes": "SlowStepWarning",
    "models.priors": "Uniform LogUniform TruncatedNormal Share Integer as_marginal",
    "models.model": "Model model",
    "models.step": "step_model",
    "simulation.observed": "Observed",
    "data": "read_returns read_assets read_series",
    "simulation.task": "Task",
    "simulation.bank": "Bank simulate",
    "results.fit": "Fit",
    "results.findings": "Finding",
    "methods.npe.method": "fit_npe",
    "methods.abc": "fit_abc",
    "methods.smc": "fit_smc",
    "methods.msm": "fit_msm",
    "methods.distance": "distance",
    "methods.surrogate": "fit_surrogate",
    "methods.choice": "fit",
    "methods.npe.posterior": "Posterior",
    "methods.npe.training": "train",
    "methods.npe.checkpoint": "load",
    "methods.sequential": "fit_sequential",
    "methods.stepwise": "fit_stepwise load_stepwise",
    "analysis.comparison": "compare",
    "analysis.difference": "difference",
    "analysis.recovery": "recovery_study",
    "analysis.checking": "check check_near",
    "analysis.moment_choice": "moment_values drop_each_moment",
    "analysis.surface": "loss_surface",
    "analysis.ranking": "rank",
    "reporting": "plots",
    "reporting.page": "report",
}
_MODULES = {name: f"{__name__}.{module}" for module, names in _HOMES.items() for name in names.split()}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(__import__(_MODULES[name], fromlist=[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
