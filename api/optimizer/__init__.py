"""Optimizers, under Paddle's names."""

from newir.absent import missing_from
from newir.optimizer import lr
from newir.optimizer.base import Optimizer
from newir.optimizer.rules import SGD, Adadelta, Adagrad, Adam, AdamW, Momentum, RMSProp

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]
__getattr__ = missing_from(__name__)
