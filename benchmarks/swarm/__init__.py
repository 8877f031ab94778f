"""Does sharing pay, and does poison get through? Run it with `python -m benchmarks.swarm`."""
