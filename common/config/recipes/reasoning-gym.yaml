# Reasoning Gym (Stojanovski et al., 2025, Apache 2.0), RL Swarm's earlier environment. Needs the extra of that name.
proposer:
  tasks: reasoning-gym
solver:
  max_new_tokens: 128
  guided: true
