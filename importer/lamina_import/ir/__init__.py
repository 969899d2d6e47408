"""The graph that stands between ONNX and C++, and the functions that build it.

Each function computes its result's shape, and simplifies as it builds. So the operators of ONNX can
be written in terms of these without leaving needless steps in the C++.
"""
