"""A language model as the solver's policy."""
