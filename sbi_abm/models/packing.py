"""Users' code as bytes, for worker processes and for `pickle`. No file of ours ever holds it."""

import io
import pickle
import random
from typing import Any, SupportsIndex

import cloudpickle
import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.models.sources import FOLDERS, add_folders, local_modules


class HoldsCode:
    """Lets plain `pickle` take an object that holds lambdas, or functions from a notebook or a user's file."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple:
        return unpack, (pack(self),)


def _global_generator(which: int) -> np.random.RandomState | random.Random:
    return (np.random.normal.__self__, random.random.__self__)[which]  # type: ignore[attr-defined]


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> object:
        if isinstance(value, HoldsCode) and not getattr(value, "is_built_in", False):
            return object.__reduce_ex__(value, pickle.HIGHEST_PROTOCOL)
        # A copied generator would repeat the same numbers in every worker.
        for which in (0, 1):
            if value is _global_generator(which):  # as behind `from numpy.random import normal`
                return _global_generator, (which,)
        if isinstance(value, np.random.Generator):
            return np.random.default_rng, ()
        if isinstance(value, np.random.RandomState | random.Random):
            return type(value), ()
        return super().reducer_override(value)


def pack(value: object) -> bytes:
    """A user's own modules travel by value, so that workers run the code as it is here, without needing its files."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [module for module in local_modules() if module.__name__ not in registered]
    buffer = io.BytesIO()
    try:
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        _Packer(buffer).dump((value, FOLDERS))
    except Exception as error:
        raise InputError(
            f"The model or a moment cannot be pickled, and so not sent to other processes ({error}). "
            "Create that object inside the function, or run with threads=1."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


def unpack(packed: bytes) -> Any:
    value, folders = pickle.loads(packed)
    add_folders(folders)
    return value
