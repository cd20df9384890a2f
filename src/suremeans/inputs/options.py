"""What each option may be. An option means the same in every call that has it."""

import math
import re
import sys
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from suremeans.algorithms.seeding import SEEDINGS
from suremeans.backends.cpu.build import METRICS
from suremeans.inputs.tables.features import SCALES
from suremeans.util.text import DEVICE_NAMES


class OptionError(ValueError, TypeError):
    """Both, as in scikit-learn, whose callers may catch either."""


class _Rule(NamedTuple):
    words: str
    allows: Callable[[Any], Any]


def _whole(least: int, most: float = math.inf) -> _Rule:
    words = f"an int of at least {least}" if most == math.inf else f"an int from {least} to {most}"
    return _Rule(words, lambda value: isinstance(value, Integral) and least <= int(value) <= most)


def _real(words: str, allows: Callable[[float], bool]) -> _Rule:
    return _Rule(words, lambda value: isinstance(value, Real) and allows(float(value)))


def _among(*names: str) -> _Rule:
    words = f"one of {', '.join(map(repr, names))}"
    return _Rule(words, lambda value: isinstance(value, str) and value in names)


def _instance(words: str, *kinds: type) -> _Rule:
    return _Rule(words, lambda value: isinstance(value, kinds))


def _is_array(value: Any) -> bool:
    return not isinstance(value, str) and (hasattr(value, "__len__") or hasattr(value, "__array__"))


def _is_device(value: Any) -> bool:
    kinds = str, getattr(sys.modules.get("torch"), "device", str)
    return isinstance(value, kinds) and bool(re.fullmatch(DEVICE_NAMES, str(value)))


_NONE, _CALLABLE = _instance("None", type(None)), _Rule("a callable", callable)
_BOOLEAN, _SEED = _instance("True or False", bool, np.bool_), _whole(0, 2**32 - 1)
_NOT_NEGATIVE = _real("a finite number of at least 0", lambda value: 0 <= value < math.inf)
_RULES: dict[str, Collection[_Rule]] = {
    "algorithm": [_among("lloyd", "elkan")],
    "callback": [_CALLABLE, _NONE],
    "device": [_Rule("'cpu', 'cuda', 'cuda:N' or such a torch.device", _is_device), _NONE],
    "effort": [_whole(1, 9), _among("auto", "textbook")],
    "init": [_among(*SEEDINGS), _CALLABLE, _Rule("an array", _is_array)],
    "memory_limit": [_real("a positive number", lambda v: v > 0), _instance("text", str), _NONE],
    "metric": [_among(*METRICS)],
    "n_init": [_whole(1), _among("auto")],
    "random_state": [_SEED, _instance("a RandomState", np.random.RandomState), _NONE],
    "scale": [_among(*SCALES), _NONE],
    "seed": [_SEED, _NONE],
    "time_limit": [_real("a number of seconds", lambda value: value >= 0), _NONE],
    "verbose": [_whole(0), _BOOLEAN],
    **dict.fromkeys(["batch_size", "max_iter", "n_clusters"], (_whole(1),)),
    **dict.fromkeys(["init_size", "n_local_trials", "n_threads", "size_max"], (_whole(1), _NONE)),
    **dict.fromkeys(["max_no_improvement", "size_min"], (_whole(0), _NONE)),
    **dict.fromkeys(["compute_labels", "copy_x", "return_n_iter"], (_BOOLEAN,)),
    **dict.fromkeys(["reassignment_ratio", "tol"], (_NOT_NEGATIVE,)),
}


def check_options(caller: str, arguments: Mapping[str, Any]) -> None:
    """Arguments that are not options, such as the data, are passed over."""
    for name, value in arguments.items():
        if name in _RULES and not any(rule.allows(value) for rule in _RULES[name]):
            allowed = " or ".join(rule.words for rule in _RULES[name])
            raise OptionError(
                f"The {name!r} parameter of {caller} must be {allowed}. Got {value!r} instead."
            )


def options_of(estimator: object, kind: type) -> dict[str, Any]:
    """The parameters of this kind of estimator. A subclass may add others, of its own meaning."""
    names = kind.__init__.__annotations__  # type: ignore[misc]
    return {name: value for name, value in vars(estimator).items() if name in names}
