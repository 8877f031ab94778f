"""Which of the package's generators Waggle uses, and how far. Changing this changes a source's questions."""

# RL Swarm's, less binary_matrix (its smallest answers are 100 numbers) and propositional_logic (below),
# and with four on which a small model is sometimes right.
DEFAULT = (
    *("arc_1d", "base_conversion", "basic_arithmetic", "bf"),
    *("calendar_arithmetic", "decimal_arithmetic", "fraction_simplification"),
    *("chain_sum", "gcd", "leg_counting", "products"),
)

REFUSED = {
    "codeio": "it makes questions by running other people's programs, outside the sandbox",
    "composite": "it is a mix of other generators, which you can name instead",
    "propositional_logic": "its scorer gives full marks for copying the premises",
    "sokoban": "even its smallest puzzles are too slow to make",
}

# Their scorers give full marks to wrong answers, and each question has just one right one to match.
MATCHED = ("figlet_font", "game_of_life_halting", "gsm_symbolic", "letter_jumble", "spell_backward")

DRAWS = 300  # at each level

# The highest level and the draws at each, where more would take long. Never a time: nodes must agree.
SLOW = {
    "advanced_geometry": (4, 150),
    "arc_1d": (3, 300),
    "bf": (1, 300),
    "circuit_logic": (3, 300),
    "countdown": (3, 80),
    "futoshiki": (2, 200),
    "game_of_life": (2, 150),
    "intermediate_integration": (2, 150),
    "jugs": (1, 300),
    "kakurasu": (3, 300),
    "knight_swap": (1, 30),
    "mahjong_puzzle": (3, 300),
    "n_queens": (4, 300),
    "number_sequence": (3, 300),
    "polynomial_equations": (3, 150),
    "polynomial_multiplication": (2, 150),
    "puzzle24": (2, 60),
    "rearc": (5, 150),
    "sudoku": (3, 100),
    "tsumego": (3, 300),
    "zebra_puzzles": (2, 200),
}
