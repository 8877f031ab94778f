"""Reasoning Gym's generators and scorers. Only processes started for that purpose import the package."""
