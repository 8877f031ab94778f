"""Sampling with vLLM, in this process or on a server. Either way it holds its own copy of the weights."""
