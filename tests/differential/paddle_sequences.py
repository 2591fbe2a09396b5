"""Runs under Paddle 1.8 or 2.6, and records its answers to programs with LoD. See `tests/sequences/recordings.py`.

paddle_sequences.py build OUT.json [PATTERN]   the programs of the modules imported below, made with Paddle's own layers
paddle_sequences.py rerun OUT.json IN.json     the programs and feeds of a recording, such as those that newir saved
"""

import json
import os
import pickle
import re
import sys
import traceback
import warnings

import numpy as np
import sequence_models  # noqa: F401 (it adds to PROGRAMS)
import sequence_programs  # noqa: F401 (likewise)
from loop_programs import UNANSWERED
from sequence_building import PROGRAMS, Inputs, base

PLACE = base.CPUPlace()


def lod_tensor(array, lod):
    tensor = base.core.LoDTensor()
    tensor.set(array, PLACE)
    tensor.set_lod(lod)
    return tensor


def answers(graph, parameters, runs):
    """The outputs of each run, as pairs of an array and its LoD. Parameters carry over from one run to the next."""
    program, scope = base.Program.parse_from_string(graph), base.Scope()
    for name, value in parameters.items():
        scope.var(name).get_tensor().set(value, PLACE)
    block, executor = program.global_block(), base.Executor(PLACE)
    fetches = [block.var(op.input("X")[0]) for op in block.ops if op.type == "fetch"]
    found = []
    for feed in runs:
        feed = {name: lod_tensor(*pair) for name, pair in feed.items()}
        outputs = executor.run(program, feed=feed, fetch_list=fetches, scope=scope, return_numpy=False)
        found.append(
            [(np.array(each) if 0 not in each.shape() else np.zeros(each.shape()), each.lod()) for each in outputs]
        )
    return found


def built(make):
    """A program's graph, its parameters, and the feed of each run."""
    main, startup, scope = base.Program(), base.Program(), base.Scope()
    inputs = Inputs()
    with base.program_guard(main, startup), base.unique_name.guard():
        outputs = make(inputs)
    base.Executor(PLACE).run(startup, scope=scope)
    block, parameters = main.global_block(), {}
    for var in main.list_vars():
        if var.persistable:
            value = np.array(scope.find_var(var.name).get_tensor())
            is_weight = isinstance(var, base.framework.Parameter)
            parameters[var.name] = inputs.floats(*value.shape).astype(value.dtype) if is_weight else value
    kinds = base.core.VarDesc.VarType
    feed = block.create_var(name="feed", type=kinds.FEED_MINIBATCH, persistable=True)
    fetch = block.create_var(name="fetch", type=kinds.FETCH_LIST, persistable=True)
    for col, name in enumerate(inputs.values):
        block._prepend_op(type="feed", inputs={"X": feed}, outputs={"Out": block.var(name)}, attrs={"col": col})
    for col, output in enumerate(outputs):
        block.append_op(type="fetch", inputs={"X": output}, outputs={"Out": fetch}, attrs={"col": col})
    for each in main.blocks:
        for index in range(each.desc.op_size()):
            each.desc.op(index).remove_attr("op_callstack")
    main.desc._set_version()
    return main.desc.serialize_to_string(), parameters, inputs.runs()


def apart(name, work):
    """What `work(name)` returns, or None if it fails. It runs in a process of its own, since Paddle may crash."""
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(work(name), pipe)
        except BaseException:
            print(name, traceback.format_exc()[-700:], file=sys.stderr)
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        data = pipe.read()
    os.wait()
    return pickle.loads(data) if data else None


def as_json(value):
    if isinstance(value, bytes):
        return value.decode("latin-1")
    elements = [float(str(each)) for each in value.ravel()] if value.dtype.kind == "f" else value.ravel().tolist()
    return {"dtype": value.dtype.name, "shape": value.shape, "elements": elements}


def from_json(fields):
    return np.array(fields["elements"], fields["dtype"]).reshape(fields["shape"]) if "elements" in fields else fields


def recorded(name, graph, parameters, runs):
    found = None if name in UNANSWERED else answers(graph, parameters, runs)
    return {"graph": graph, "parameters": parameters, "runs": runs, "answers": found}


def main(mode, target, argument=""):
    warnings.simplefilter("ignore")
    if mode == "build":
        names = [name for name in PROGRAMS if re.search(argument, name)]
        cases = {name: apart(name, lambda name: recorded(name, *built(PROGRAMS[name]))) for name in names}
    else:
        with open(argument) as file:
            given = json.load(file, object_hook=from_json)

        def rerun(name):
            return recorded(
                name, given[name]["graph"].encode("latin-1"), given[name]["parameters"], given[name]["runs"]
            )

        cases = {name: apart(name, rerun) for name in given}
    with open(target, "w") as file:
        json.dump(cases, file, default=as_json)


if __name__ == "__main__":
    main(*sys.argv[1:])
