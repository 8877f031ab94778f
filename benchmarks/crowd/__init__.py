"""Many bridges on one machine: delivery, delay, traffic, and recovery. See docs/network.md."""
