"""Quantise a trained model to int8, from samples of its inputs."""

from newir.quantizing.driver import Figures, LayerReport, QuantizeReport, quantize

__all__ = ["Figures", "LayerReport", "QuantizeReport", "quantize"]
