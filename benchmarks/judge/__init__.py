"""How often the frozen judge agrees with execution."""
