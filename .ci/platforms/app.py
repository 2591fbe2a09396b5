"""An application that checks a model of the demo against Paddle's answers: app.py MODEL SAMPLES.npz"""

import sys

import numpy as np

import newir

path, samples = sys.argv[1], np.load(sys.argv[2])
is_compiled = path.endswith(".newir")
model = newir.load_compiled(path, threads=2) if is_compiled else newir.load_model(path)
for count in (1, 256):
    (scores,) = model.run({"image": samples["images"][:count]})
    np.testing.assert_allclose(scores, samples["paddle"][:count], rtol=1e-3, atol=1e-4)
if is_compiled:
    assert "llvmlite" not in sys.modules
else:
    assert "kernel.launch" in str(model.lowered), "it fell back to NumPy"
    assert newir.nn.Linear(2, 3)(newir.ones([1, 2])).shape == [1, 3]  # these are imported on first use
    assert newir.linalg.svdvals(newir.eye(2)).tolist() == [1, 1]  # and so is this op
print(f"{path} gives Paddle's answers on {sys.platform}")
