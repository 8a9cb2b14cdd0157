"""Next-step networks that were stored in an earlier layout, as the same function in the present one."""

import numpy as np

from sbi_abm.files.sealed import Arrays, Record, under, within
from sbi_abm.networks.next_step.past import Hidden, Past
from sbi_abm.networks.next_step.recall import FEATURES, LAGS, SUMMED, Scale
from sbi_abm.networks.next_step.transition import RANK

# Where a series' features now stand: the last moves and four sums, six means, and the path's youth.
FORMER_FEATURES = (*range(LAGS + 4), *range(LAGS + len(SUMMED), LAGS + len(SUMMED) + 6), FEATURES - 1)


def brought_up_to_date(header: dict, arrays: Arrays, parameters: int) -> Record:
    if "series" not in header:
        header, arrays = _from_format_1(header, arrays, parameters)
    if "components" not in header:
        header, arrays = _with_present_features(header, arrays)
    return header, arrays


def _from_format_1(scale: dict, arrays: Arrays, parameters: int) -> Record:
    """It is the case of one series with no regression, whose slopes stay at zero, under sbi's names."""
    old = within("network", arrays)
    weights = {name.removeprefix("_embedding_net."): old[name] for name in old if name.startswith("_embedding_net.")}
    for part, shape in (("weight", (1, -1, old["net._means_layer.weight"].shape[1])), ("bias", (1, -1, 1))):
        heads = [old[f"net._{head}_layer.{part}"] for head in ("logits", "means", "unconstrained_diagonal")]
        weights[f"mixture.{part}"] = np.concatenate(heads).reshape(shape)
    weights["gates.weight"] = weights["gates.weight"][None]
    weights["gates.bias"] = weights["gates.bias"][None, :, None]
    whitening = Past.plain([Scale(**scale)]).whitening
    weights["present"] = np.zeros((1, RANK, 3), np.float32)
    weights["slopes.weight"] = np.zeros((1, len(whitening), RANK), np.float32)
    weights["slopes.bias"] = np.zeros((1, len(whitening), 1), np.float32)
    others = {"whitening": whitening, "unbounded": np.zeros(parameters, bool)}
    return {"series": [scale], "inputs": []}, others | under("network", weights)


def _with_present_features(header: dict, arrays: Arrays) -> Record:
    """The features that were added since get no weight, and there are no hidden series."""
    places = []
    start = 0
    for fields in header["series"] + header["inputs"]:
        count = Scale(**fields).features
        places += [start + place for place in (*FORMER_FEATURES, *range(FEATURES, count))]
        start += count
    added = under("hidden", vars(Hidden.none()))
    for name in ("network/past.straight.weight", "network/past.curved.0.weight"):
        added[name] = np.zeros((len(arrays[name]), start), np.float32)
        added[name][:, places] = arrays[name]
    return header | {"components": 3, "hidden": []}, arrays | added
