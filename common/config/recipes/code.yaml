# The default: learn to program on the built-in families and composed tasks, which need no download.
proposer:
  tasks: builtin
