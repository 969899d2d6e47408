"""Writes a graph as a C++ header, and gathers the tensors that it declares."""
