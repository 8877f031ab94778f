# Mostly Basic Python Problems (Austin et al., 2021, CC BY 4.0), from the Hugging Face Hub.
proposer:
  tasks: google-research-datasets/mbpp
solver:
  max_new_tokens: 256
