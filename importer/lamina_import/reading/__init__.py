"""Reads an ONNX file, and translates its nodes into a graph."""
