"""What every policy that learns has in common: the protocols, the credit rule and checkpoints."""
