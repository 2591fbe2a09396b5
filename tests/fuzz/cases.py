"""One case: a number decides the model, the damage and the way to run it."""

import random
from dataclasses import dataclass

import numpy as np

import newir
from newir.ir.schema import OPS
from newir.support.randomness import seed
from newir.tools.arrays import made_up
from newir.translator.pir.translate import supported_ops
from newir.translator.table import TABLE
from tests.fuzz import mutations, specimens
from tests.programs import WAYS

#: What is damaged, and its share of the cases.
TARGETS = {"pdmodel": 42, "json": 18, "text": 25, "params": 5, "pdparams": 5, "archive": 5}
TIMEOUT = 0.5

_OP_TYPES = {
    "pdmodel": [name.encode() for name in sorted(TABLE)],
    "json": [name.replace("pd_op.", "1.").replace("builtin.", "0.").replace("cf.", "2.") for name in supported_ops()],
    "text": sorted(OPS),
}
_IN_FIELDS = {"pdmodel": mutations.in_program_desc, "json": mutations.in_json, "text": mutations.in_text}


@dataclass
class Case:
    specimen: specimens.Specimen
    target: str
    model: bytes
    params: bytes | None
    way: str
    feed: dict

    def __str__(self):
        return f"{self.target} of {self.specimen.name}, {self.way}"


def case_of(number, paths=()):
    rng = random.Random(number)
    (target,) = rng.choices(list(TARGETS), TARGETS.values())
    form = target if target in _IN_FIELDS else "pdmodel"
    specimen = specimens.choose(rng, target != form, paths)
    if specimen.graph(form) is None:
        target = form = "text"
    model, params, in_fields = specimen.graph(form), specimen.params(), rng.random() < 0.75
    if target == form:
        for _ in range(rng.choice([1, 1, 1, 2, 3])):
            model = _IN_FIELDS[form](rng, model, _OP_TYPES[form]) if in_fields else mutations.in_bytes(rng, model)
    elif target == "params":
        params = mutations.in_bytes(rng, params)
    elif target == "pdparams":
        params = (mutations.in_pickle if in_fields else mutations.in_bytes)(rng, specimen.pickled(rng.choice([2, 4])))
    else:
        in_fields = rng.random() < 0.5
        model, params = mutations.packed(rng, {"m.pdmodel": model, "m.pdiparams": params}, in_fields), None
        model = model if in_fields else mutations.in_bytes(rng, model)
    ways = ["native"] * 3 + [way for way in WAYS if form == "pdmodel" or way != "flag off"]
    feed = {name: mutations.in_array(rng, x) if rng.random() < 0.15 else x for name, x in specimen.feed.items()}
    return Case(specimen, target, model, params, rng.choice(ways), feed)


def _feed(specs, original):
    """The specimen's own inputs, repeated or cut to the sizes that the damaged file declares."""
    feed, rng = {}, np.random.default_rng(0)
    for spec in specs:
        if spec.name not in original or spec.shape is None or len(spec.shape) != original[spec.name].ndim:
            feed[spec.name] = made_up(spec, 8, rng)
        else:
            shape = [old if new is None else new for new, old in zip(spec.shape, original[spec.name].shape)]
            with np.errstate(all="ignore"):
                feed[spec.name] = np.resize(original[spec.name].real, shape).astype(spec.dtype)
    return feed


def _run(case, model):
    seed(0)
    return model.run(_feed(model.inputs, case.feed), timeout=TIMEOUT)


def attempt(case):
    """Load and run. Returns "ran", or the name of the refusal; whatever it raises is a fault."""
    try:
        model = newir.load_model(case.model, params=case.params, **WAYS[case.way])
        got = _run(case, model)
        _run(case, model)  # with the parameters that the first run left
        if case.way == "native" and _is_comparable(case, model):
            _compare(got, _run(case, newir.load_model(case.model, params=case.params, **WAYS["no passes"])))
    except newir.Error as error:
        return type(error).__name__
    return "ran"


def _is_comparable(case, model):
    """Damage makes numbers on which no two orders of summation agree, so only ordinary ones are compared."""
    arrays = [*case.feed.values(), *(read() for read in model._saved.parameters.values())]
    is_generated = any(op.name == "kernel.launch" for op in model.lowered.walk())
    return is_generated and all(map(_is_ordinary, arrays))


def _is_ordinary(array):
    return array.dtype.kind != "f" or np.abs(array).max(initial=0) < 1e3


def _compare(got, want):
    for x, y in zip(got, want, strict=True):
        if isinstance(y, list):
            _compare(x, y)
            continue
        assert (x.dtype, x.shape) == (y.dtype, y.shape), "generated kernels give another type than the reference"
        if y.dtype == np.float32 and y.size and _is_ordinary(y):
            assert np.allclose(x, y, 0, 0.01 * max(1, np.abs(y).max())), "generated kernels differ from the reference"
