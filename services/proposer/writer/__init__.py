"""A language model that writes tasks, and may learn from how solvers fare on them."""
