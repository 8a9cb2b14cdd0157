"""A model and its moments as bytes, for this run's own worker processes. Nothing here is ever stored."""

import io
import pickle
import random
from typing import Any

import cloudpickle
import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.models.model import Model
from sbi_abm.models.registry import BUILT_IN, FOLDERS, add_folders, find_model, local_modules
from sbi_abm.moments.pipeline import Moments


def _global_generator(which: int) -> Any:
    return (np.random.normal.__self__, random.random.__self__)[which]  # type: ignore[attr-defined]


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A copied generator would repeat the same numbers in every worker."""
        for which in (0, 1):
            if value is _global_generator(which):  # as behind `from numpy.random import normal`
                return _global_generator, (which,)
        if isinstance(value, np.random.Generator):
            return np.random.default_rng, ()
        if isinstance(value, np.random.RandomState | random.Random):
            return type(value), ()
        return super().reducer_override(value)


def pack(model: Model, moments: Moments | None) -> bytes:
    """A user's own modules travel by value, so that workers run the code as it is here, without needing its files."""
    registered, buffer = cloudpickle.list_registry_pickle_by_value(), io.BytesIO()
    modules = [module for module in local_modules() if module.__name__ not in registered]
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        _Packer(buffer).dump((model.name if BUILT_IN.get(model.name) is model else model, moments, FOLDERS))
    except Exception as error:
        raise InputError(
            f"The model {model.name!r} or a moment cannot be sent to other processes ({error}). "
            "Create that object inside the function, or run with threads=1."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


def unpack(packed: bytes) -> tuple[Model, Moments | None]:
    model, moments, folders = pickle.loads(packed)
    add_folders(folders)
    return find_model(model), moments
