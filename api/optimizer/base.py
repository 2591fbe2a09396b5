"""What all optimizers share: groups, clipping, decay, state, and a step that is one compiled program."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np

from newir.dygraph import Tensor, no_grad, rebind, run_fused
from newir.dygraph.devices import moved_like
from newir.ir.types import F32, F64
from newir.nn.clip import ClipGradBase
from newir.optimizer.lr import LRScheduler
from newir.regularizer import L2Decay, WeightDecayRegularizer
from newir.support.errors import OpError, require
from newir.tensor.arguments import Name, choice, refuse
from newir.tensor.attributes import Unsupported, overrides, refuse_ignored_overrides

_OWN_STEP = "override step or _append_optimize_op, and keep any state in the subclass"
#: What `_append_optimize_op` gets for the static block. Overrides use it only to label ops.
_BLOCK = SimpleNamespace(program=SimpleNamespace(_optimized_guard=nullcontext))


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
    rate = tensors[0]
    rest = iter(tensors[1:])
    width = 2 + len(rule._state_names)
    rows = [[next(rest) for _ in range(width)] for _ in treatments]
    counters = [[next(rest) for _ in rule._counter_names] for _ in set(cohorts)]
    for key in dict.fromkeys(each[:2] for each in treatments if each.clip):
        together = [row for row, each in zip(rows, treatments) if each[:2] == key]
        for row, clipped in zip(together, key[1].clipped([row[1] for row in together])):  # type: ignore[union-attr]
            row[1] = clipped
    changes: dict[Tensor, Tensor] = {}
    for (parameter, gradient, *state), each, cohort in zip(rows, treatments, cohorts):
        gradient = gradient + each.decay.slope(parameter) if each.decay else gradient
        own_rate = rate if each.rate_factor == 1 else rate * each.rate_factor
        state = state + counters[cohort]
        changes.update(
            zip((parameter, *state), rule._update(parameter, gradient, own_rate, *state, **dict(each.settings)))
        )
    for old, new in changes.items():
        rebind(old, new)


def group_setting(key: str) -> Any:
    """Paddle's attribute for a setting that newir keeps in the parameter groups."""

    def get(optimizer: Optimizer) -> Any:
        return optimizer._defaults[key]

    def set_(optimizer: Optimizer, value: Any) -> None:
        if "_param_groups" not in vars(optimizer):  # a subclass has not called our constructor, which starts afresh
            vars(optimizer).setdefault("_defaults", {})[key] = value
            return
        refuse(len(optimizer._param_groups) > 1, f"setting {key} for several groups; set it in _param_groups")
        (group,) = optimizer._param_groups
        group.update(optimizer._group(group | {key: value}, optimizer._defaults))
        optimizer._defaults[key] = group[key]

    return property(get, set_)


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

    _grad_clip = group_setting("grad_clip")
    regularization = group_setting("weight_decay")
    _multi_precision = False
    _add_accumulator = Unsupported(_OWN_STEP)
    _apply_optimize = Unsupported(_OWN_STEP)
    _create_accumulators = Unsupported(_OWN_STEP)
    _create_optimization_pass = Unsupported(_OWN_STEP)
    _create_regularization_of_grad = Unsupported(_OWN_STEP)
    _finish_update = Unsupported(_OWN_STEP)
    _get_accumulator = Unsupported(_OWN_STEP)
    _get_accumulator_master = Unsupported(_OWN_STEP)
    _global_learning_rate = Unsupported("use get_lr")
    _update_param_group = Unsupported(_OWN_STEP)
    append_regularization_ops = Unsupported(_OWN_STEP)
    apply_gradients = Unsupported(_OWN_STEP)

    def __init__(
        self, learning_rate: float | LRScheduler, parameters: Iterable[Any] | None = None, weight_decay: Any = None,
        grad_clip: ClipGradBase | None = None, name: Name = None, **settings: Any,
    ) -> None:  # fmt: skip
        refuse_ignored_overrides(self)
        is_listed = parameters is not None and not isinstance(parameters, (Tensor, Mapping))
        given = list(parameters or ()) if is_listed else []
        require(given, "an optimizer needs a list of parameters, such as parameters=layer.parameters()")
        is_rate = isinstance(learning_rate, (int, float, np.number, LRScheduler))
        require(is_rate, f"learning_rate must be a number or an LRScheduler, got {learning_rate!r}")
        self._learning_rate = learning_rate
        self._name = name
        self._defaults = {"weight_decay": _as_decay(weight_decay), "grad_clip": grad_clip, **settings}
        self._param_groups: list[dict[str, Any]] = []
        self._parameter_list: list[Tensor] = []
        self._states: list[list[Tensor] | None] = []
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self._add_param_group(group)
        #: The parameters of the last step, the cohort of each, and the cohorts' counters.
        self._cohorts: tuple[list[int], tuple[int, ...], list[Tensor]] = [], (), []
        self._setting_names = tuple(settings)
        self._rate: tuple[float, Tensor] | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1.0 kept no defaults."""
        first = {key: each for key, each in state["_param_groups"][0].items() if key not in ("params", "learning_rate")}
        vars(self).update({"_defaults": first, **state})

    def _group(self, given: Mapping[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        for key in given:
            choice("a key of a parameter group", key, ["params", "learning_rate", *defaults])
        require("params" in given, "a parameter group needs its 'params'")
        group = defaults | dict(given)
        group["params"] = [given["params"]] if isinstance(given["params"], Tensor) else list(given["params"])
        require(all(isinstance(each, Tensor) for each in group["params"]), "an optimizer's parameters must be tensors")
        clip = group["grad_clip"]
        require(clip is None or isinstance(clip, ClipGradBase), f"grad_clip must be an nn.ClipGradBy..., got {clip!r}")
        group["weight_decay"] = _as_decay(group["weight_decay"])
        return group

    def _add_param_group(self, param_group: Mapping[str, Any]) -> None:
        group = self._group(param_group, self._defaults)
        parameters = self._parameter_list + group["params"]
        require(len({*map(id, parameters)}) == len(parameters), "a parameter is listed twice")
        self._param_groups.append(group)
        self._parameter_list = parameters
        self._states += [None] * len(group["params"])

    def _refuse_masters(self, multi_precision: bool) -> None:
        refuse(multi_precision and any(each.dtype == "float16" for each in self._parameter_list), "master weights")

    def _first_state(self, parameter: Tensor, group: Mapping[str, Any]) -> list[Any]:
        return [np.zeros(parameter.shape, parameter.dtype) for _ in self._state_names]

    def _rate_ratio(self, parameter: Tensor) -> float:
        """A factor for the learning rate, beside the parameter's own."""
        return 1.0

    def _treatment(self, parameter: Tensor, index: int, group: Mapping[str, Any], settings: Any) -> Treatment:
        own = vars(parameter)  # a plain tensor has none of these
        clip = group["grad_clip"] if own.get("need_clip", True) else None
        decay = own.get("regularizer") or group["weight_decay"]
        factor = group.get("learning_rate", _rate_factor(parameter)) * self._rate_ratio(parameter)
        return Treatment(index, clip, decay, factor, settings)

    def _state_at(self, position: int, group: Mapping[str, Any]) -> list[Tensor]:
        state = self._states[position]
        if state is None:
            parameter = self._parameter_list[position]
            state = self._states[position] = _beside(parameter, self._first_state(parameter, group))
        return state

    def _settings_of(self, group: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
        return tuple([(name, group[name]) for name in self._setting_names])

    def step(self) -> None:
        """Update each parameter that has a gradient."""
        grouped = [each for group in self._param_groups for each in group["params"]]
        is_intact = len(grouped) == len(self._parameter_list) and all(map(operator.is_, grouped, self._parameter_list))
        refuse(not is_intact, "changing an optimizer's lists of parameters; call _add_param_group, or make another")
        hooks = ("_append_optimize_op", "_create_param_lr")
        has_own_clip = any(group["grad_clip"] and group["grad_clip"].is_overridden for group in self._param_groups)
        if has_own_clip or any(overrides(self, Optimizer, hook) for hook in hooks):
            self._step_one_by_one()
        else:
            self._step_together()

    def _step_one_by_one(self) -> None:
        """As Paddle does, so that the methods that a subclass overrides are called."""
        self._cohorts = [], (), []
        groups = [index for index, group in enumerate(self._param_groups) for _ in group["params"]]
        #: By id, each parameter's position and group.
        self._places = {id(each): (position, groups[position]) for position, each in enumerate(self._parameter_list)}
        for index, group in enumerate(self._param_groups):
            if "learning_rate" in group:  # overrides read and change it where Paddle keeps it
                factor = group.pop("learning_rate")
                for parameter in group["params"]:
                    vars(parameter)["optimize_attr"] = {"learning_rate": factor}
            pairs = [(each, each.grad) for each in group["params"] if not each.stop_gradient and each.grad is not None]
            with no_grad():
                for parameter, gradient in group["grad_clip"](pairs) if group["grad_clip"] else pairs:
                    decay = self._treatment(parameter, index, group, ()).decay
                    decayed = gradient + decay.slope(parameter) if decay else gradient
                    self._append_optimize_op(_BLOCK, (parameter, decayed))

    def _create_param_lr(self, param_and_grad: tuple[Tensor, Tensor]) -> Tensor:
        return self._rate_tensor() * _rate_factor(param_and_grad[0])

    def _append_optimize_op(self, block: object, param_and_grad: tuple[Tensor, Tensor]) -> None:
        """Update one parameter. Its gradient has been clipped, and has its decay added."""
        parameter, gradient = param_and_grad
        position, index = self._places[id(parameter)]
        group = self._param_groups[index]
        treatment = self._treatment(parameter, index, group, self._settings_of(group))
        rate = self._create_param_lr(param_and_grad) * self._rate_ratio(parameter)
        state = self._state_at(position, group)
        updated, *state[:] = type(self)._update(parameter, gradient, rate, *state, **dict(treatment.settings))
        rebind(parameter, updated)

    def _step_together(self) -> None:
        tensors = [self._rate_tensor()]
        treatments = []
        active = []
        position = 0
        for index, group in enumerate(self._param_groups):
            settings = self._settings_of(group)
            width = len(self._state_names)
            for parameter in group["params"]:
                if not parameter.stop_gradient and (gradient := parameter.grad) is not None:
                    tensors += (parameter, gradient, *self._state_at(position, group)[:width])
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
        cohorts = []
        width = len(self._state_names)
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
            rate = self.get_lr()
            first = self._parameter_list[0]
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
                found[key := f"{name}_{suffix}_0"] = Tensor.wrap(state[column]._array)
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
        self._states = states
        self._cohorts = ([], (), [])

    def _by_parameter(self, state_dict: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        saved: dict[str, dict[str, Any]] = {}
        pattern = re.compile(rf"(.+?)_({'|'.join(map(re.escape, self._suffixes()))})_\d+")
        for key, value in state_dict.items():
            if key != "LR_Scheduler":
                if not (match := pattern.fullmatch(key)):
                    raise OpError(f"{key!r} is no part of the state of {type(self).__name__}")
                saved.setdefault(match[1], {})[match[2]] = np.array(value)
        return saved


def _as_decay(given: Any) -> WeightDecayRegularizer | None:
    return given if given is None or isinstance(given, WeightDecayRegularizer) else L2Decay(float(given))


def _rate_factor(parameter: Tensor) -> float:
    attributes = vars(parameter).get("optimize_attr")  # a plain tensor has none
    return float(attributes["learning_rate"]) if attributes else 1.0


def _beside(parameter: Tensor, arrays: Iterable[Any]) -> list[Tensor]:
    return [Tensor.wrap(moved_like(array, parameter._array)) for array in arrays]
