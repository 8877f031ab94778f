"""Waggle's speed against TRL and llama.cpp. Run `python -m benchmarks.speed --help`."""
