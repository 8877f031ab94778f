"""`solver.learner=trl`: our rollouts and rewards, with the update done by TRL's `GRPOTrainer`."""
