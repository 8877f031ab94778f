"""The frozen judge: a model that is asked whether an answer is correct."""
