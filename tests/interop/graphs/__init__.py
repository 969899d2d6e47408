"""Draws random expression graphs, as C++ source and as PyTorch's results, for check_graphs.py."""
