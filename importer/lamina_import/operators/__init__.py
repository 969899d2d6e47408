"""Translates each operator of ONNX, as it is defined from opset 18 on."""

from . import (
    convolution,
    elementwise,
    indexing,
    norms,
    pooling,
    products,
    recurrent,
    reductions,
    resize,
    shapes,
)

__all__ = [
    "convolution",
    "elementwise",
    "indexing",
    "norms",
    "pooling",
    "products",
    "recurrent",
    "reductions",
    "resize",
    "shapes",
]
