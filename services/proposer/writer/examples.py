"""The worked examples that show a model the format, and the ideas that keep its tasks apart."""

from services.proposer.writer.replies import Draft


def _example(statement: str, reference: str, *arguments: str) -> Draft:
    name = reference.removeprefix("def ").partition("(")[0]
    return Draft(statement, reference, tuple(f"{name}({each})" for each in arguments))


FARE = _example(
    "Write a function `taxi_fare(km)` that returns 3 plus 2 for each kilometre, but never more than 40.",
    "def taxi_fare(km):\n    return min(3 + 2 * km, 40)",
    *("4", "0", "25", "11", "18"),
)
TAGS = _example(
    "Write a function `hash_tags(text)` that returns a list of the words in `text` that start with '#', "
    "without the '#'.",
    "def hash_tags(text):\n    return [word[1:] for word in text.split() if word.startswith('#')]",
    *("'go #team go'", "'no tags'", "'#a #b c'", "''", "'so #hot #today'"),
)
DROPS = _example(
    "Write a function `big_drops(prices)` that returns how many times a number in `prices` is at least 3 "
    "less than the one before it.",
    "def big_drops(prices):\n    count = 0\n    for i in range(1, len(prices)):\n"
    "        if prices[i - 1] - prices[i] >= 3:\n            count += 1\n    return count",
    *("[9, 4, 5, 1]", "[1, 2, 3]", "[]", "[10, 7]", "[20, 15, 10, 5]"),
)
PRICES = _example(
    "Write a function `cheap(prices)` that returns a list of the numbers in `prices` that are below 20.",
    "def cheap(prices):\n    return [price for price in prices if price < 20]",
)
BILL = _example(
    "Write a function `cheap_bill(prices)` that returns the sum of the numbers in `prices` that are below "
    "20, plus 5 for delivery.",
    "def cheap_bill(prices):\n    return sum(price for price in prices if price < 20) + 5",
    *("[4, 25, 10]", "[]", "[20, 30]", "[19]", "[1, 2, 3, 50]"),
)
SHOUT = _example(
    "Write a function `shout(word)` that returns `word` in upper case, followed by '!'.",
    "def shout(word):\n    return word.upper() + '!'",
)
CHEER = _example(
    "Write a function `cheer(word, times)` that returns `word` in lower case, followed by `times` copies "
    "of '!'.",
    "def cheer(word, times):\n    return word.lower() + '!' * times",
    *("'Go', 2", "'YES', 0", "'', 1", "'Hooray', 3", "'ok', 1"),
)

# Each is a subject, a level and the reply.
FROM_SCRATCH = (("a taxi ride", 1, FARE), ("the words in a message", 3, TAGS), ("a list of prices", 4, DROPS))
# Each is a task, a change and the reply.
VARIATIONS = ((PRICES, "add one more step", BILL), (SHOUT, "add a second argument", CHEER))
REPLIES = (FARE, TAGS, DROPS, BILL, CHEER)

LEVELS = {
    1: "one basic operation",
    2: "one slice, filter, map or condition",
    3: "two operations together",
    4: "three operations, or a loop",
    5: "a small algorithm or parser",
}
SUBJECTS = (
    "a bank balance", "a list of ages", "a list of temperatures", "exam marks", "a shopping basket",
    "the digits of a number", "a list of words", "a list of weights", "a speed limit", "a bus ticket",
    "a list of names", "the letters of a word", "a sentence", "hours and minutes", "the sides of a shape",
    "a dictionary of scores", "a dictionary of stock counts", "two lists of numbers", "two words",
    "a list of pairs", "a grid of numbers", "dice rolls", "a parking fee", "wages and overtime",
    "a discount", "a queue of people", "steps walked each day", "a list of distances", "votes",
    "a line of comma-separated values", "seat numbers", "a football score", "a list of heights",
    "a library fine", "coins and change", "a recipe's amounts", "page numbers", "a list of booleans",
    "points on a line", "a binary string",
)  # fmt: skip
CHANGES = (
    "add one more step",
    "add a second argument",
    "use a different condition",
    "use a different operation",
    "use different constants",
    "return a different kind of result",
    "handle one special case differently",
    "do the opposite",
)
