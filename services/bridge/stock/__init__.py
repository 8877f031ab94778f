"""The records of stock RL Swarm nodes, and the keys under which they are found."""
