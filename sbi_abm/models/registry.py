"""From a name to a model: a built-in's name, "file.py:name" or "package.module:name"."""

from sbi_abm.errors import InputError, unknown
from sbi_abm.models.alfarano_lux_wagner import alfarano_lux_wagner
from sbi_abm.models.behavioural_nk import behavioural_nk
from sbi_abm.models.brock_hommes import brock_hommes
from sbi_abm.models.franke_westerhoff import franke_westerhoff, franke_westerhoff_wp
from sbi_abm.models.garch import garch
from sbi_abm.models.market import market
from sbi_abm.models.model import Model
from sbi_abm.models.sources import load_source

BUILT_IN = {
    model.name: model
    for model in (
        market,
        franke_westerhoff,
        franke_westerhoff_wp,
        brock_hommes,
        alfarano_lux_wagner,
        garch,
        behavioural_nk,
    )
}


def find_model(name: str | Model) -> Model:
    if isinstance(name, Model):
        return name
    if not isinstance(name, str):
        raise InputError(f"Expected a model or its name, but got {name!r}. Decorate a function with @sa.model.")
    if name in BUILT_IN:
        return BUILT_IN[name]
    if ":" not in name and not name.endswith(".py"):
        raise unknown("model", name, [*BUILT_IN, "file.py:name"])
    source, _, attribute = (name, "", "") if name.endswith(".py") else name.rpartition(":")
    models = {key: value for key, value in load_source(source).items() if isinstance(value, Model)}
    if not models:
        raise InputError(f"{source} defines no model. Decorate a function in it with @sa.model or @sa.step_model.")
    if not attribute and len(models) == 1:
        return models.popitem()[1]
    if attribute not in models:
        raise unknown(f"model in {source}:", attribute, models)
    return models[attribute]
