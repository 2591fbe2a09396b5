"""The ways to name a device, and what is said when it cannot be used."""

import copy
import enum
import importlib.util
import os
import pickle
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

import newir
from newir import Device, DeviceError, DeviceType, OptionError
from newir.executor.backends.gpu import card
from tests import standin
from tests.debug.models import FEED, command, network


@pytest.fixture(autouse=True)
def untried(monkeypatch):
    monkeypatch.setattr(card, "_tried", {})


@pytest.mark.parametrize(
    ("spec", "place"),
    [
        ("CPU", "cpu"),
        ("gpu", "gpu:0"),
        ("gpu:1", "gpu:1"),
        ("cuda:1", "gpu:1"),
        (newir.CPUPlace(), "cpu"),
        (newir.CUDAPlace(1), "gpu:1"),
        (Device(), "gpu:0"),
        (Device("GPU", np.int64(1)), "gpu:1"),
        ({"device_type": DeviceType.GPU, "gpu_id": 1}, "gpu:1"),
        ({"device": {"device_type": "cpu"}, "threads": 2}, "cpu"),
    ],
)
def test_every_spelling(cupy, spec, place):
    assert network().load(device=spec).device == place
    assert pickle.loads(pickle.dumps(Device.of(spec))) == Device.of(spec)


def test_the_options_may_hold_the_device_and_are_left_as_they_were(cupy):
    options = {"backend": "reference", "device": {"device_type": "gpu", "gpu_id": 1}}
    before = copy.deepcopy(options)
    model = network().load(options=options)
    assert (model.device, model.options.backend, options) == ("gpu:1", "reference", before)
    with pytest.raises(OptionError, match="given twice"):
        network().load(device="cpu", options=options)


class Other(str, enum.Enum):
    GPU = "gpu"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        *((spec, "device must be 'cpu', 'gpu'") for spec in ("tpu", "gpu:", "gpu:-1", "gpu:0,1", 0, ["gpu"])),
        ("cpu:1", "gpu_id cannot be 1"),
        *(({"device_type": kind}, "one of cpu, gpu, dla") for kind in ("xpu", 1, Other.GPU, None)),
        ({"device_type": newir.inference.PlaceType.GPU}, "one of cpu, gpu, dla"),
        *(({"gpu_id": number}, "gpu_id must be an integer") for number in (-1, "0", 1.0, True)),
        ({"dla_core": 0}, "can have no dla_core"),
        ({"allow_gpu_fallback": "no"}, "must be True or False"),
        ({"gpu": 0}, "no field 'gpu'; the fields are device_type"),
    ],
)
def test_what_is_no_device_is_refused(spec, message):
    with pytest.raises(OptionError, match=message):
        network().load(device=spec)


def test_dla_runs_on_the_gpu_only_if_allowed(cupy):
    with pytest.raises(DeviceError, match=r"no kernels for dla:1.*allow_gpu_fallback"):
        network().load(device="dla:1")
    with pytest.warns(UserWarning, match="everything runs on gpu:1") as seen:
        assert network().load(device=Device("dla", 1, 0, allow_gpu_fallback=True)).device == "gpu:1"
    assert seen[0].filename.endswith("programs.py")


def fail(error):
    def failing(*args, **keywords):
        raise error

    return failing


def test_an_unusable_gpu_says_why(cupy, monkeypatch):
    def reason(device="gpu"):
        with pytest.raises(DeviceError, match=f"{device}.* cannot be used: ") as caught:
            network().load(device=device)
        return str(caught.value)

    assert "CUDA sees 2 cards" in reason("gpu:2")
    monkeypatch.setattr(cupy, "matmul", fail(ImportError("libcublas.so.13: cannot open shared object file")))
    assert "libcublas.so.13" in reason() and "pip install 'cupy-cuda13x[ctk]'" in reason()
    monkeypatch.setattr(standin.card, "count", 0)
    assert "there is no NVIDIA driver" in reason()
    monkeypatch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 11000)
    assert "cudaErrorInsufficientDriver" in reason()
    monkeypatch.setattr(cupy, "__version__", "13.6.0")
    assert "needs 14 or later" in reason()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", None)
        assert "CuPy is not installed; pip install" in reason()
        assert not newir.is_compiled_with_cuda()


def test_an_error_of_cuda_in_a_run_is_one_of_ours(cupy, monkeypatch):
    model = network("sin").load(device="gpu")
    error = type("CUDADriverError", (RuntimeError,), {"__module__": "cupy_backends.cuda.api.driver"})
    monkeypatch.setattr(cupy.RawKernel, "__call__", fail(error("CUDA_ERROR_LAUNCH_TIMEOUT")))
    with pytest.raises(DeviceError, match="gpu:0 failed: CUDADriverError: CUDA_ERROR_LAUNCH_TIMEOUT"):
        model.run(FEED)
    monkeypatch.setattr(cupy, "asarray", fail(cupy.cuda.memory.OutOfMemoryError("Out of memory allocating 768 bytes")))
    with pytest.raises(newir.LimitError, match="allocating 768 bytes"):
        model.run(FEED)


def test_auto_says_what_it_chose(cupy, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(standin.card, "count", 0)
        assert network().load(device="auto").device == "cpu"
        assert "is cpu (gpu:0 cannot be used: there is no NVIDIA driver)" in capsys.readouterr().err
    assert network().load(device="auto").device == "gpu:0"
    assert "is gpu:0 (Stand-in)" in capsys.readouterr().err


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_is_told_that_cuda_is_gone(cupy):
    model = network().load(device="gpu", options={"backend": "reference"})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside other threads
        child = os.fork()
    if not child:
        try:
            model.run(FEED)
        except DeviceError as error:
            os._exit(0 if "'spawn'" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def test_cupy_is_imported_only_for_a_gpu(tmp_path):
    script = """if True:
        import sys, numpy, newir, newir.cli
        newir.load_model(sys.argv[1], options={"backend": "reference"}).run({"x": numpy.ones((1, 3, 8, 8), "f4")})
        newir.cli.main(["dump", sys.argv[1], "--stage", "kernel", "--device", "gpu:7"], standalone_mode=False)
        assert "cupy" not in sys.modules
        newir.load_model(sys.argv[1], "gpu")
        assert "cupy" in sys.modules
    """
    arguments = [sys.executable, "-c", script, network().save(tmp_path)]
    dump = subprocess.run(arguments, env=standin.environment(), check=True, capture_output=True, text=True).stdout
    assert 'kernel = "cuda.' in dump and "f32, gpu:7>" in dump


def test_the_command_line_never_falls_back(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert "CuPy is not installed" in command("run", network().save(tmp_path), "--random", "--device", "gpu", status=1)


@pytest.mark.skipif(not importlib.util.find_spec("cupy"), reason="needs CuPy, which imports without a card")
def test_real_cupy_with_no_card_to_see(tmp_path):
    arguments = ["run", network().save(tmp_path), "--random", "--device", "gpu"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    script = [sys.executable, "-c", "import newir.cli; newir.cli.main()"]
    result = subprocess.run([*script, *arguments], env=hidden, capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search("Error: gpu:0 cannot be used: (there is no NVIDIA driver|.*cudaErrorNoDevice)", result.stderr)
