# Mostly Basic Python Problems (Austin et al., 2021, CC BY 4.0), from the Hugging Face Hub.
steps: 70
proposer:
  tasks: google-research-datasets/mbpp
solver:
  max_new_tokens: 256
  guided: true
  learning_rate: 5.0e-4
  validate_every: 14
