"""Compare many generated uses of an op with Paddle."""

import os
import random

from newir.support.errors import Error
from tests.differential.cases import Case
from tests.differential.oracle import Refused, ask_paddle
from tests.programs import Legacy

COUNT = int(os.environ.get("NEWIR_SWEEP", "40"))


def sweep(generate, release, *, least=0.5, **tolerance):
    """`generate(rng, release)` gives an op type, inputs, output slots and attributes.

    An output marked `_Slot` is not compared, and `SlotOut` is the variable of the input `Slot`.
    What Paddle refuses is skipped, but it must run the share `least` of the cases.
    """
    failures, refusals = [], []
    for seed in range(COUNT):
        op_type, inputs, outputs, attrs = generate(random.Random(seed), release)
        try:
            legacy = _program(release, op_type, inputs, outputs, attrs, sized=seed % 2)
            want = ask_paddle(legacy)
            if want[0].size or not all(x.size for x in legacy.feeds.values()):
                Case.of_program(legacy, [(legacy.feeds, want)], **tolerance).check()
            else:  # where a window does not fit, some releases give an empty result and newir an error
                refusals.append("the result is empty")
        except Refused as error:
            refusals.append(str(error))
        except (AssertionError, Error) as error:
            shapes = {slot: (x.dtype.name, x.shape) if hasattr(x, "shape") else x for slot, x in inputs.items()}
            failures.append(f"seed {seed}: {op_type} {shapes} {attrs}\n    {' '.join(str(error).split())[:240]}")
    assert not failures, f"{len(failures)} cases differ:\n" + "\n".join(failures[:5])
    assert len(refusals) <= COUNT * (1 - least), f"Paddle refused {len(refusals)} cases, as in: {refusals[0]}"


def _program(release, op_type, inputs, outputs, attrs, *, sized):
    legacy = Legacy(release)
    reads = {
        slot: x if isinstance(x, list) else legacy.feed(x, shape=None if sized else [None] * x.ndim)
        for slot, x in inputs.items()
    }
    writes = {slot.lstrip("_"): reads.get(slot.lstrip("_")[:-3], 1) if slot.endswith("Out") else 1 for slot in outputs}
    names = legacy.op(op_type, reads, writes, **attrs)
    names = [names] if isinstance(names, str) else names
    return legacy.fetch(*(name for name, slot in zip(names, outputs) if not slot.startswith("_")))


def ints(rng, count, low, high):
    """`count` integers from `low` to `high`, both included."""
    return [rng.randint(low, high) for _ in range(count)]


def coin(rng):
    return rng.random() < 0.5


def image_shape(batch, channels, extents, channels_last):
    return [batch, *extents, channels] if channels_last else [batch, channels, *extents]
