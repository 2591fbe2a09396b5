"""What all optimizers share: groups, clipping, decay, state, and a step that is one compiled program."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from newir.dygraph import Tensor, rebind, run_fused
from newir.dygraph.devices import moved_like
from newir.ir.types import F32, F64
from newir.nn.clip import ClipGradBase
from newir.optimizer.lr import LRScheduler
from newir.regularizer import L2Decay, WeightDecayRegularizer
from newir.support.errors import OpError, require
from newir.tensor.arguments import Name, choice, refuse


class Treatment(NamedTuple):
    """All that a step depends on for one parameter, besides tensors."""

    group: int
    clip: ClipGradBase | None
    decay: WeightDecayRegularizer | None
    rate_factor: float
    settings: tuple[tuple[str, Any], ...]


def _step(
    tensors: Sequence[Tensor], rule: type[Optimizer], treatments: Sequence[Treatment], cohorts: Sequence[int]
) -> None:
    """`tensors` has the rate, each parameter with its gradient and state, and then the counters of each cohort."""
    rate, rest, width = tensors[0], iter(tensors[1:]), 2 + len(rule._state_names)
    rows = [[next(rest) for _ in range(width)] for _ in treatments]
    counters = [[next(rest) for _ in rule._counter_names] for _ in set(cohorts)]
    for key in dict.fromkeys(each[:2] for each in treatments if each.clip):
        together = [row for row, each in zip(rows, treatments) if each[:2] == key]
        for row, clipped in zip(together, key[1].clipped([row[1] for row in together])):  # type: ignore[union-attr]
            row[1] = clipped
    changes: dict[Tensor, Tensor] = {}
    for (parameter, gradient, *state), each, cohort in zip(rows, treatments, cohorts):
        gradient = gradient + each.decay.slope(parameter) if each.decay else gradient
        own_rate, state = rate if each.rate_factor == 1 else rate * each.rate_factor, state + counters[cohort]
        changes.update(
            zip((parameter, *state), rule._update(parameter, gradient, own_rate, *state, **dict(each.settings)))
        )
    for old, new in changes.items():
        rebind(old, new)


class Optimizer:
    """`parameters` may be dicts, each with its `params` and settings of its own.

    There, `learning_rate` multiplies the optimizer's.
    """

    #: Paddle's name for each tensor that is kept for a parameter.
    _state_names: ClassVar[tuple[str, ...]] = ()
    #: And for each that depends only on how many steps it has taken. These end its state.
    _counter_names: ClassVar[tuple[str, ...]] = ()
    #: (parameter, gradient, rate, *state, **settings) -> the new parameter and state
    _update: ClassVar[Callable[..., Sequence[Tensor]]]

    def __init__(
        self, learning_rate: float | LRScheduler, parameters: Iterable[Any] | None = None, weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None, name: Name = None, **settings: Any,
    ) -> None:  # fmt: skip
        is_listed = parameters is not None and not isinstance(parameters, (Tensor, Mapping))
        given = list(parameters or ()) if is_listed else []
        require(given, "an optimizer needs a list of parameters, such as parameters=layer.parameters()")
        is_rate = isinstance(learning_rate, (int, float, np.number, LRScheduler))
        require(is_rate, f"learning_rate must be a number or an LRScheduler, got {learning_rate!r}")
        self._learning_rate, self._name = learning_rate, name
        defaults = {"weight_decay": weight_decay, "grad_clip": grad_clip, **settings}
        is_grouped = isinstance(given[0], Mapping)
        self._param_groups = [self._group(each, defaults) for each in (given if is_grouped else [{"params": given}])]
        self._parameter_list: list[Tensor] = [each for group in self._param_groups for each in group["params"]]
        require(len({*map(id, self._parameter_list)}) == len(self._parameter_list), "a parameter is listed twice")
        self._states: list[list[Tensor] | None] = [None] * len(self._parameter_list)
        #: The parameters of the last step, the cohort of each, and the cohorts' counters.
        self._cohorts: tuple[list[int], tuple[int, ...], list[Tensor]] = [], (), []
        self._setting_names = tuple(settings)
        self._rate: tuple[float, Tensor] | None = None

    def _group(self, given: Mapping[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        for key in given:
            choice("a key of a parameter group", key, ["params", "learning_rate", *defaults])
        require("params" in given, "a parameter group needs its 'params'")
        group = defaults | dict(given)
        group["params"] = [given["params"]] if isinstance(given["params"], Tensor) else list(given["params"])
        require(all(isinstance(each, Tensor) for each in group["params"]), "an optimizer's parameters must be tensors")
        clip, decay = group["grad_clip"], group["weight_decay"]
        require(clip is None or isinstance(clip, ClipGradBase), f"grad_clip must be an nn.ClipGradBy..., got {clip!r}")
        if not (decay is None or isinstance(decay, WeightDecayRegularizer)):
            group["weight_decay"] = L2Decay(float(decay))
        return group

    def _refuse_masters(self, multi_precision: bool) -> None:
        refuse(multi_precision and any(each.dtype == "float16" for each in self._parameter_list), "master weights")

    def _first_state(self, parameter: Tensor, group: Mapping[str, Any]) -> list[Any]:
        return [np.zeros(parameter.shape, parameter.dtype) for _ in self._state_names]

    def _treatment(self, parameter: Tensor, index: int, group: Mapping[str, Any], settings: Any) -> Treatment:
        own = vars(parameter)  # a plain tensor has none of these
        factor = own["optimize_attr"]["learning_rate"] if "optimize_attr" in own else 1.0
        clip = group["grad_clip"] if own.get("need_clip", True) else None
        decay = own.get("regularizer") or group["weight_decay"]
        return Treatment(index, clip, decay, group.get("learning_rate", factor), settings)

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        tensors, treatments, active, position = [self._rate_tensor()], [], [], 0
        for index, group in enumerate(self._param_groups):
            settings, width = tuple([(name, group[name]) for name in self._setting_names]), len(self._state_names)
            for parameter in group["params"]:
                if not parameter.stop_gradient and (gradient := parameter.grad) is not None:
                    if (state := self._states[position]) is None:
                        state = self._states[position] = _beside(parameter, self._first_state(parameter, group))
                    tensors += (parameter, gradient, *state[:width])
                    treatments.append(self._treatment(parameter, index, group, settings))
                    active.append(position)
                position += 1
        if self._cohorts[0] != active:
            self._cohorts = active, *self._share_counters(active, [each.group for each in treatments])
        if active:
            run_fused(
                _step, tensors + self._cohorts[2], cast(Hashable, type(self)), tuple(treatments), self._cohorts[1]
            )

    def _share_counters(self, active: list[int], groups: list[int]) -> tuple[tuple[int, ...], list[Tensor]]:
        """Parameters that have taken the same steps form a cohort, which has one set of counters.

        Each tensor that a step reads or writes costs more than the arithmetic of a small layer does.
        """
        shared: dict[Any, list[Tensor]] = {}
        cohorts, width = [], len(self._state_names)
        for position, group in zip(active, groups):
            state = self._states[position] or []
            arrays = [each.numpy() for each in state[width:]]
            key = group, *(each.tobytes() for each in arrays)
            state[width:] = shared.setdefault(key, _beside(self._parameter_list[position], arrays))
            cohorts.append(list(shared).index(key))
        return tuple(cohorts), [each for counters in shared.values() for each in counters]

    def minimize(
        self, loss: Tensor, startup_program: Any = None, parameters: Any = None, no_grad_set: Any = None
    ) -> None:
        """As in Paddle's eager mode, this is `step`: call `loss.backward()` first."""
        refuse(startup_program or parameters or no_grad_set, "minimize with more than the loss")
        self.step()

    def clear_grad(self, set_to_zero: bool = True) -> None:
        for parameter in self._parameter_list:
            parameter.clear_gradient(set_to_zero)

    clear_gradients = clear_grad

    def get_lr(self) -> float:
        return float(self._learning_rate() if isinstance(self._learning_rate, LRScheduler) else self._learning_rate)

    def set_lr(self, value: float) -> None:
        require(not isinstance(self._learning_rate, LRScheduler), "the learning rate is a scheduler's to set")
        self._learning_rate = float(value)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        require(isinstance(scheduler, LRScheduler), f"set_lr_scheduler takes an LRScheduler, got {scheduler!r}")
        self._learning_rate = scheduler

    def _rate_tensor(self) -> Tensor:
        if self._rate is None or self._rate[0] != self.get_lr():
            rate, first = self.get_lr(), self._parameter_list[0]
            self._rate = rate, _beside(first, [np.array([rate], F64 if first.dtype == F64 else F32)])[0]
        return self._rate[1]

    def _suffixes(self) -> list[str]:
        prefix = "" if self._name is None else f"{self._name}_"
        return [prefix + name for name in self._state_names + self._counter_names]

    def state_dict(self) -> dict[str, Any]:
        """The state as it is now, under Paddle's keys, such as `linear_0.w_0_moment1_0`."""
        kept = [(each.name, state) for each, state in zip(self._parameter_list, self._states) if state]
        require(len(dict(kept)) == len(kept), "two parameters have one name, so their states cannot be told apart")
        found: dict[str, Any] = {}
        for column, suffix in enumerate(self._suffixes()):
            for name, state in kept:
                found[key := f"{name}_{suffix}_0"] = Tensor(state[column]._array)
                found[key].name = key
        if isinstance(self._learning_rate, LRScheduler):
            found["LR_Scheduler"] = self._learning_rate.state_dict()
        return found

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """States go to parameters by name or, if the model was built under other names, in order."""
        saved = self._by_parameter(state_dict)
        places = {each.name: position for position, each in enumerate(self._parameter_list)}
        if not saved.keys() <= places.keys():
            trained = [position for position, each in enumerate(self._parameter_list) if not each.stop_gradient]
            stranger = next(name for name in saved if name not in places)
            require(
                len(trained) == len(saved), f"the state is of {stranger!r} and others, which are not these parameters"
            )
            places = dict(zip(saved, trained))
        states: list[list[Tensor] | None] = [None] * len(self._states)
        for name, arrays in saved.items():
            parameter = self._parameter_list[places[name]]
            for suffix, blank in zip(self._suffixes(), self._first_state(parameter, self._param_groups[0])):
                if suffix not in arrays or (arrays[suffix].shape, arrays[suffix].dtype) != (blank.shape, blank.dtype):
                    raise OpError(f"the state has no {suffix} of {name!r} that fits a {parameter._type}")
            states[places[name]] = _beside(parameter, [arrays[suffix] for suffix in self._suffixes()])
        if isinstance(self._learning_rate, LRScheduler):
            require("LR_Scheduler" in state_dict, "the optimizer has a scheduler, and the state has no 'LR_Scheduler'")
            self._learning_rate.set_state_dict(state_dict["LR_Scheduler"])
        self._states, self._cohorts = states, ([], (), [])

    def _by_parameter(self, state_dict: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        saved: dict[str, dict[str, Any]] = {}
        pattern = re.compile(rf"(.+?)_({'|'.join(map(re.escape, self._suffixes()))})_\d+")
        for key, value in state_dict.items():
            if key != "LR_Scheduler":
                if not (match := pattern.fullmatch(key)):
                    raise OpError(f"{key!r} is no part of the state of {type(self).__name__}")
                saved.setdefault(match[1], {})[match[2]] = np.array(value)
        return saved


def _beside(parameter: Tensor, arrays: Iterable[Any]) -> list[Tensor]:
    return [Tensor(moved_like(array, parameter._array)) for array in arrays]
