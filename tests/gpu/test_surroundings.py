"""What surrounds a GPU: other libraries' arrays, CUDA's own libraries, and launchers."""

import numpy as np
import pytest

import newir
from tests.debug.models import FEED, X, network
from tests.programs import WAYS, Legacy, assert_same

pytestmark = pytest.mark.usefixtures("cupy")


class OfNumba:
    """An array that has CUDA's array interface, and no DLPack."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


def test_an_array_with_only_the_cuda_array_interface_is_taken(cupy):
    foreign, (name,) = OfNumba(cupy.asarray(X)), FEED
    on_cpu = network().load()
    assert_same(network().load(device="gpu", options={"backend": "reference"}).run({name: foreign}), on_cpu.run(FEED))
    assert_same(newir.to_tensor(foreign).numpy(), X)
    with pytest.raises(newir.FeedError, match="is on gpu:0, and the model runs on the CPU"):
        on_cpu.run({name: foreign})


@pytest.mark.parametrize(
    "error",
    [
        ImportError("libcusolver.so.12: cannot open shared object file: No such file or directory"),
        ImportError("DLL load failed: The specified module could not be found."),
        RuntimeError('Failure finding "libcusolver.so": No such file'),
    ],
)
def test_a_library_that_fails_to_load_late_is_a_device_error(error, cupy, monkeypatch):
    def inv(*arguments):
        raise error

    monkeypatch.setattr(cupy.linalg, "inv", inv)
    legacy, matrix = Legacy(), np.eye(3, dtype="float32")
    legacy.fetch(legacy.op("inverse", {"Input": matrix}, ["Output"]))
    for way in WAYS.values():
        with pytest.raises(newir.DeviceError, match="a CUDA library does not load"):
            legacy.load(device="gpu", **way).run(legacy.feeds)
    with pytest.raises(newir.DeviceError, match="a CUDA library does not load"):
        newir.linalg.inv(newir.to_tensor(matrix, place="gpu"))


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID", "PMI_RANK"])
def test_the_ranks_of_a_machine_take_its_cards_in_turn(variable, monkeypatch):
    def devices(rank):
        monkeypatch.setenv(variable, str(rank))
        return [network().load(device=device, options={"enabled": False}).device for device in ("gpu", "auto", "gpu:0")]

    assert devices(0) == devices(2) == ["gpu:0"] * 3
    assert devices(1) == ["gpu:1", "gpu:1", "gpu:0"]
