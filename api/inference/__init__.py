"""Stands in for `paddle.inference`, under the same names."""

from newir.inference.config import Config, PlaceType, PrecisionType
from newir.inference.predictor import Predictor, PredictorPool, create_predictor
from newir.inference.tensor import DataType, Tensor, get_num_bytes_of_data_type

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]


def get_version() -> str:
    from newir.release import VERSION

    return f"version: newir {VERSION}\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """What a build of Paddle without TensorRT says."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version
