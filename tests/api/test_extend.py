"""The example of docs/extending.md, in a process of its own so that its ops do not stay declared."""

import subprocess
import sys

import numpy as np
import pytest

import newir
from tests.manual.pages import blocks
from tests.programs import Legacy, assert_same, random


@pytest.mark.parametrize("executor", ["--new-ir", "--no-new-ir"])
def test_the_documented_example(tmp_path, executor):
    legacy, x = Legacy(), np.float32([[[3], [4]]])
    squashed = legacy.op("squash", {"X": legacy.feed(x, "x")}, epsilon=0.0)
    added = legacy.op("leaky_add", {"X": "x", "Y": legacy.parameter(random(2, 1))}, leak=0.25, use_fast_path=True)
    legacy.fetch(squashed, added).save(tmp_path)
    with pytest.raises(newir.UnsupportedError, match=r"'leaky_add'.*'squash'"):
        legacy.load()

    (tmp_path / "my_ops.py").write_text(blocks("docs/extending.md")[0])
    np.save(tmp_path / "x.npy", x)
    arguments = ["--plugin", "my_ops.py", "run", "model", "-i", "x.npy", "-o", "out.npz", executor]
    subprocess.run([sys.executable, "-c", "from newir.cli import main; main()", *arguments], cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as outputs:
        assert_same(list(outputs.values()), [x / 5 * 25 / 26, x + random(2, 1) / 4])


SHIFT = """
import numpy as np
import newir
from newir.extend import FloatTensor, Tensor, clamp, op

@op("custom.shift", elementwise=True)
def shift(x: FloatTensor, *, by: int = 1) -> Tensor:
    return x

shift.reference(lambda xp, x, *, by: xp.clip(x + by, -4, 4))
FORMULA

for by in (0, 1, 3):
    text = f'''newir 1
        %x = pd.data() {{name = "x", shape = [-1], dtype = f32}}
        %y = custom.shift(%x) {{by = {by}}}
        pd.fetch(%y) {{name = "y"}}
    '''
    model, x = newir.load_model(text.encode()), np.float32([-9, 0.5, 2])
    assert "custom.shift(" not in str(model.lowered)
    assert model.run({"x": x})[0].tolist() == np.clip(x + by, -4, 4).tolist()
"""


@pytest.mark.parametrize(
    "formula",
    [
        "shift.formula(lambda x, *, by: clamp(x + by, -4, 4))",
        "from newir.kernels.formulas import FORMULAS\n"
        "FORMULAS['custom.shift'] = lambda m, x, by: m.at_most(m.at_least(x + by, -4.0), m.literal(4.0))",
    ],
    ids=["declared", "as in 0.1.0"],
)
def test_an_integer_attribute_is_a_number_in_a_formula(formula):
    subprocess.run([sys.executable, "-c", SHIFT.replace("FORMULA", formula)], check=True)
