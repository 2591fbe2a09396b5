"""Layers, under Paddle's names."""

# ruff: noqa: F403

from newir.absent import missing_from
from newir.nn import clip, container, conv, linear, norm, rnn, stateless, sync_norm, transformer
from newir.nn import functional as functional
from newir.nn import initializer as initializer
from newir.nn import utils as utils
from newir.nn.clip import *
from newir.nn.container import *
from newir.nn.conv import *
from newir.nn.layer import Layer as Layer
from newir.nn.linear import *
from newir.nn.norm import *
from newir.nn.rnn import *
from newir.nn.stateless import *
from newir.nn.sync_norm import *
from newir.nn.transformer import *
from newir.tensor import Parameter as Parameter

_FAMILIES = [clip, container, conv, linear, norm, rnn, stateless, sync_norm, transformer]
__all__ = [name for family in _FAMILIES for name in family.__all__] + [
    "Layer",
    "Parameter",
    "functional",
    "initializer",
    "utils",
]
__getattr__ = missing_from(__name__)
