"""`utils`, `version` and `device`: what Paddle's clients ask before they run a model."""

import collections
import sys
import zipfile

import pytest

import newir
from newir import nn, utils
from newir.device import cuda
from newir.utils.counting import flops

URL = "https://example.invalid/models/net.pdparams"


def test_a_missing_module_is_named_with_its_package():
    assert utils.try_import("collections.abc") is collections.abc
    with pytest.raises(ImportError, match="pip install no_such_module"):
        utils.try_import("no_such_module.part")


def test_versions_are_compared_as_numbers():
    utils.require_version("2.10")
    utils.require_version("3.3.1", "3.3.1")
    for bounds in (["3.10"], ["2", "3.3"]):
        with pytest.raises(newir.UnsupportedError, match=r"newir follows 3\.3\.1"):
            utils.require_version(*bounds)


def test_a_deprecated_function_warns_or_refuses():
    with pytest.warns(DeprecationWarning, match="abs is deprecated; use fabs"):
        assert utils.deprecated("fabs", level=1)(abs)(-2) == 2
    with pytest.raises(RuntimeError, match="deprecated"):
        utils.deprecated(level=2)(abs)(-2)


def test_nests_keep_their_form():
    pair = collections.namedtuple("pair", "a b")
    nest = {"z": [1, (2,)], "a": pair(3, 4)}
    assert utils.flatten(nest) == [3, 4, 1, 2]
    summed = utils.map_structure(lambda a, b: a + b, nest, nest)
    assert summed == {"z": [2, (4,)], "a": (6, 8)} and summed["a"].b == 8
    with pytest.raises(newir.OpError, match="one form"):
        utils.map_structure(max, [1, 2], [1])


def test_weights_are_found_where_paddle_keeps_them_and_never_fetched(tmp_path):
    path = tmp_path / "net.pdparams"
    with pytest.raises(newir.ModelFileError, match=r"downloads nothing.*save it as .*net\.pdparams"):
        utils.download.get_path_from_url(URL, tmp_path)
    path.write_bytes(b"abc")
    assert utils.download.get_path_from_url(URL, tmp_path, "900150983cd24fb0d6963f7d28e17f72") == str(path)
    with pytest.raises(newir.ModelFileError, match="MD5"):
        utils.download.get_path_from_url(URL, tmp_path, "0" * 32)
    zipfile.ZipFile(path, "w").close()
    with pytest.raises(newir.ModelFileError, match="is an archive"):
        utils.download.get_path_from_url(URL, tmp_path)


def test_with_no_gpu_none_is_counted(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert cuda.device_count() == 0
    cuda.empty_cache()
    with pytest.raises(newir.DeviceError, match="gpu:0 cannot be used"):
        cuda.get_device_capability()


def test_a_gpu_is_described(cupy):
    assert cuda.device_count() == cupy.cuda.runtime.getDeviceCount() > 0
    assert (cuda.get_device_name(0), cuda.get_device_capability("gpu:0")) == ("Stand-in", (9, 0))
    with pytest.raises(newir.DeviceError, match="about GPUs, got cpu"):
        cuda.synchronize("cpu")


def test_flops_are_counted_as_paddle_counts_them_and_the_model_is_left_as_it_was(capsys):
    def count_tanh(layer, inputs, output):
        layer.total_ops += int(5 * inputs[0].numel())

    convolutions = [nn.Conv2D(4, 6, 3, groups=2), nn.BatchNorm2D(6), nn.Conv2DTranspose(6, 2, 2, 2, bias_attr=False)]
    pools = [nn.LeakyReLU(), nn.AvgPool2D(2), nn.AdaptiveAvgPool2D(2)]
    net = nn.Sequential(*convolutions, *pools, nn.Flatten(), nn.Linear(8, 3), nn.Tanh())
    assert flops(net, [2, 4, 9, 8], {nn.Tanh: count_tanh}) == 27790
    assert flops(net, [2, 4, 9, 8], print_detail=True) == 27790 - 30
    assert " 48 7\n" in capsys.readouterr().out
    assert net[1].training and not net[1]._mean.any() and not hasattr(net[0], "total_ops")
