"""The tuned path: our own forward pass over a transformers model's weights.

It computes the same numbers as transformers with less work. `language/plain.py` does the same jobs for
every architecture that is not covered here, and `native/` takes over parts of them on x86-64 CPUs.
"""
