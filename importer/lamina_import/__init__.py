"""Imports ONNX models as readable, trainable C++ for Lamina. cli.py is the command."""
