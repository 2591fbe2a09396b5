import json

import networkx
import numpy as np
import pytest

import newir
from newir.debug.cuts import find_cuts
from tests.control_flow import Flow
from tests.debug.models import X, command, network
from tests.programs import Legacy, assert_same, random


def named_op(legacy, op_type, name, **inputs):
    return legacy.op(op_type, inputs, {"Out": legacy.declare(name)})


def cuts(model):
    return [",".join(spec.name for spec in cut.tensors) for cut in find_cuts(model.program)]


def test_nodes_and_edges():
    graph = network().load().to_networkx()
    (relu,) = (node for node, name in graph.nodes(data="name") if name == "pd.relu")
    facts = {key: value for key, value in graph.nodes[relu].items() if key != "op"}
    assert facts == {
        "name": "pd.relu",
        "variables": ("active",),
        "types": ("tensor<1x4x8x8xf32>",),
        "location": "block 0, op 3 (relu)",
        "parent": None,
        "region": None,
        "constant": False,
    }
    ((_, conv, position, variable),) = graph.out_edges(relu, keys=True, data="variable")
    assert (position, variable) == (0, "active")
    assert [graph.nodes[each]["constant"] for each in graph.predecessors(conv)] == [False, True]


def test_the_stages():
    model = network().load()
    assert "fused.conv" in dict(model.to_networkx("optimized").nodes(data="name")).values()
    assert "kernel.launch" in dict(model.to_networkx("kernel").nodes(data="name")).values()
    with pytest.raises(newir.OptionError, match="ir, optimized, kernel"):
        model.to_networkx("legacy")


def test_a_loop_holds_its_body_and_is_one_op_to_a_cut():
    flow = Flow()
    outer = named_op(flow, "exp", "outer", X=flow.feed(X, "x"))
    total = named_op(flow, "abs", "total", X=outer)
    with flow.repeat(flow.constant(2)):
        flow.assign(named_op(flow, "elementwise_mul", "inner", X=total, Y=outer), total)
    model = flow.fetch(flow.op("sqrt", {"X": total})).load()
    graph = model.to_networkx()
    (inner,) = (facts for _, facts in graph.nodes.items() if facts["name"] == "pd.multiply")
    assert (graph.nodes[inner["parent"]]["name"], inner["region"]) == ("pd.while", "body")
    assert networkx.is_directed_acyclic_graph(graph)
    assert cuts(model) == ["outer", "total"]


@pytest.mark.parametrize("seed", range(8))
def test_the_cuts_are_those_that_a_search_finds_and_their_parts_give_the_whole(seed):
    rng = np.random.default_rng(seed)
    legacy = Legacy()
    names, paths = [legacy.feed(X, "x")], networkx.DiGraph()
    for index in range(14):
        earlier, name = names[max(len(names) - rng.choice([1, 1, 1, 2, 4]), 0)], f"t{index}"
        paths.add_edges_from([(names[-1], name), (earlier, name)])
        names.append(named_op(legacy, "elementwise_add", name, X=names[-1], Y=earlier))
    legacy.fetch(names[-1])
    want = [name for name in names[1:-1] if not networkx.has_path(paths.subgraph(set(names) - {name}), "x", names[-1])]
    assert cuts(legacy.load()) == want
    for name in want[:1]:
        (middle,) = legacy.load(outputs=[name], new_ir=False).run({"x": X})
        assert_same(legacy.load(inputs=[name], new_ir=False).run({name: middle}), legacy.load().run({"x": X}))


def test_a_second_input_and_the_shape_of_the_first_may_be_read_after_a_cut():
    legacy = Legacy()
    x = legacy.feed(X, "x", [None] * 4)
    value = x
    for name in "abcdef":
        value = named_op(legacy, "tanh", name, X=value)
    value = legacy.op("reshape2", {"X": value, "Shape": legacy.op("shape", {"Input": x})}, {"Out": legacy.declare("g")})
    factor = named_op(legacy, "exp", "side", X=legacy.feed(random(1), "scale"))
    assert cuts(legacy.fetch(legacy.op("elementwise_mul", {"X": value, "Y": factor})).load()) == list("abcdefg")


def test_a_variable_that_is_written_again_is_a_cut_only_at_its_last_value():
    legacy = Legacy()
    h = named_op(legacy, "exp", "h", X=legacy.feed(X, "x"))
    legacy.op("sqrt", {"X": h}, {"Out": h})
    assert [cut.after for cut in find_cuts(legacy.fetch(legacy.op("abs", {"X": h})).load().program)] == ["sqrt 2"]


def test_the_command_lists_the_place_before_nms():
    legacy = Legacy()
    features = named_op(legacy, "relu", "features", X=legacy.feed(random(1, 4, 4), "x"))
    inputs = {
        "BBoxes": named_op(legacy, "exp", "boxes", X=features),
        "Scores": named_op(legacy, "tanh", "scores", X=features),
    }
    settings = {"score_threshold": 0.1, "nms_top_k": 4, "keep_top_k": 4}
    legacy.fetch(legacy.op("multiclass_nms", inputs, **settings)).save(".")
    text = " ".join(command("inspect", "model", "--cuts").split())
    assert "1 of 4 features float32 [1, 4, 4] after relu 1" in text
    assert "3 of 4 boxes,scores float32 [1, 4, 4], float32 [1, 4, 4] before multiclass_nms 4" in text
    first = json.loads(command("inspect", "model", "--cuts", "--json"))["cuts"][0]
    assert first["tensors"] == [{"name": "features", "dtype": "float32", "shape": [1, 4, 4]}]


def test_the_command_on_a_model_that_cannot_be_translated():
    network("novel").save(".")
    assert "--outputs or --inputs cuts that op away" in command("inspect", "model", "--cuts", status=1)
    assert "active" in command("inspect", "model", "--cuts", "--outputs", "logits").partition("Cuts")[2]
