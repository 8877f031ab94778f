"""Kernels in C for x86-64 processors with AVX2, and the functions through which the tuned path calls them.

Each has a twin in torch operations under `fast/`, which runs where these cannot be built.
"""
