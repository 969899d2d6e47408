"""Compiles an imported model, and compares it with ONNX Runtime."""
