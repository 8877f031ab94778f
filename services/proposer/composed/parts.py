"""What composed tasks are made of: tests and changes of one number, word or character.

In their texts `$x` is that item and `$k` a constant, and ` | ` parts alternative wordings.
"""

from collections.abc import Sequence
from typing import NamedTuple

Constants = Sequence[int | str]
SMALL, FACTORS, COUNTS, LETTERS = range(1, 10), (2, 3, 4, 5, 10), (2, 3, 4), "aeotrn"


class Test(NamedTuple):
    name: str
    code: str
    one: str  # completes "a number that ..."
    k: Constants = ()


class Change(NamedTuple):
    name: str  # also of the variable that holds its result
    gives: str
    code: str
    result: str
    action: str  # completes "by ..."
    k: Constants = ()


# fmt: off
TESTS = {
    "number": (
        Test("even", "$x % 2 == 0", "is even"),
        Test("odd", "$x % 2 == 1", "is odd"),
        Test("positive", "$x > 0", "is positive | is above zero"),
        Test("negative", "$x < 0", "is negative | is below zero"),
        Test("nonzero", "$x != 0", "is not zero"),
        Test("above", "$x > $k", "is greater than $k | is above $k | is more than $k | exceeds $k", SMALL),
        Test("below", "$x < $k", "is less than $k | is below $k | is smaller than $k", SMALL),
        Test("at_least", "$x >= $k", "is at least $k | is $k or more", SMALL),
        Test("at_most", "$x <= $k", "is at most $k | is $k or less", SMALL),
        Test("other", "$x != $k", "is not $k | differs from $k", SMALL),
        Test("multiple", "$x % $k == 0", "is divisible by $k | is a multiple of $k", (3, 4, 5)),
        Test("indivisible", "$x % $k != 0", "is not divisible by $k | is not a multiple of $k", (3, 4, 5)),
        Test("between", "0 <= $x <= $k", "is between 0 and $k inclusive | is from 0 to $k", range(4, 10)),
    ),
    "word": (
        Test("long", "len($x) > $k", "is longer than $k characters | has more than $k letters", (3, 4)),
        Test("short", "len($x) < $k", "is shorter than $k characters | has fewer than $k letters", (4, 5)),
        Test("sized", "len($x) == $k", "has exactly $k letters | has length $k", (3, 4, 5)),
        Test("even_length", "len($x) % 2 == 0", "has an even length | has an even number of letters"),
        Test("starting", "$x.startswith($k)", "starts with $k | begins with $k", "bst"),
        Test("ending", "$x.endswith($k)", "ends with $k | has $k as its last letter", "enrt"),
        Test("containing", "$k in $x", "contains $k | has the letter $k in it | includes $k", LETTERS),
        Test("lacking", "$k not in $x", "does not contain $k | has no $k in it", LETTERS),
        Test("vowel_first", "$x[0] in 'aeiou'", "starts with a vowel"),
        Test("distinct", "len(set($x)) == len($x)", "has no repeated letter"),
    ),
    "character": (
        Test("vowel", "$x in 'aeiou'", "is a lowercase vowel"),
        Test("upper", "$x.isupper()", "is an uppercase letter | is a capital letter"),
        Test("lower", "$x.islower()", "is a lowercase letter"),
        Test("digit", "$x.isdigit()", "is a digit"),
        Test("letter", "$x.isalpha()", "is a letter"),
        Test("other", "$x != $k", "is not $k", LETTERS),
    ),
}

CHANGES = {
    "number": (
        Change("more", "number", "$x + $k", "$k more than $x | $x plus $k | $x increased by $k",
               "adding $k", SMALL),
        Change("less", "number", "$x - $k", "$k less than $x | $x minus $k | $x reduced by $k",
               "subtracting $k", SMALL),
        Change("left", "number", "$k - $x", "$k minus $x", "subtracting it from $k", (5, 10, 20, 100)),
        Change("scaled", "number", "$x * $k", "$k times $x | $x multiplied by $k", "multiplying by $k",
               FACTORS),
        Change("double", "number", "$x * 2", "twice $x | the double of $x", "doubling it"),
        Change("triple", "number", "$x * 3", "three times $x | the triple of $x", "tripling it"),
        Change("quotient", "number", "$x // $k", "the floor of $x divided by $k", "floor-dividing by $k",
               COUNTS),
        Change("remainder", "number", "$x % $k", "the remainder of $x divided by $k | $x modulo $k",
               "taking the remainder modulo $k", (3, 4, 5, 10)),
        Change("square", "number", "$x ** 2", "the square of $x", "squaring it"),
        Change("cube", "number", "$x ** 3", "the cube of $x", "cubing it"),
        Change("negated", "number", "-$x", "the negation of $x | the opposite of $x", "negating it"),
        Change("absolute", "number", "abs($x)", "the absolute value of $x", "taking the absolute value"),
        Change("capped", "number", "min($x, $k)", "the smaller of $x and $k", "capping it at $k", SMALL),
        Change("raised", "number", "max($x, $k)", "the larger of $x and $k", "raising it to at least $k",
               SMALL),
        Change("string_form", "end", "str($x)", "the string form of $x", "converting it to a string"),
    ),
    "word": (
        Change("upper", "word", "$x.upper()", "the uppercase form of $x | $x in upper case",
               "making it upper case"),
        Change("capitalized", "word", "$x.capitalize()", "the capitalized form of $x", "capitalizing it"),
        Change("reverse", "word", "$x[::-1]", "the reverse of $x | $x written backwards", "reversing it"),
        Change("first", "end", "$x[0]", "the first character of $x | the first letter of $x",
               "taking the first character"),
        Change("last", "end", "$x[-1]", "the last character of $x | the last letter of $x",
               "taking the last character"),
        Change("second", "end", "$x[1]", "the second character of $x", "taking the second character"),
        Change("first_chars", "word", "$x[:$k]", "the first $k characters of $x",
               "taking the first $k characters", COUNTS),
        Change("last_chars", "word", "$x[-$k:]", "the last $k characters of $x",
               "taking the last $k characters", COUNTS),
        Change("rest", "word", "$x[1:]", "all but the first character of $x | $x without its first letter",
               "dropping the first character"),
        Change("front", "word", "$x[:-1]", "all but the last character of $x | $x without its last letter",
               "dropping the last character"),
        Change("suffixed", "word", "$x + $k", "$x followed by $k | $x with $k added at the end",
               "appending $k", "!?.s"),
        Change("prefixed", "word", "$k + $x", "$k followed by $x | $x with $k put in front",
               "putting $k in front", "#@-_"),
        Change("repeated", "word", "$x * $k", "$x repeated $k times | a string of $k copies of $x",
               "repeating it $k times", (2, 3)),
        Change("removed", "word", "$x.replace($k, '')", "$x with every $k removed | $x without any $k",
               "removing every $k", LETTERS),
        Change("masked", "word", "$x.replace($k, '*')", "$x with every $k replaced by '*'",
               "replacing every $k with '*'", LETTERS),
        Change("ordered", "word", "''.join(sorted($x))", "a string of the sorted characters of $x",
               "sorting its characters into a string"),
        Change("length", "number", "len($x)", "the length of $x | the number of characters in $x",
               "taking its length"),
        Change("count", "number", "$x.count($k)", "how often $k occurs in $x | the number of $k in $x",
               "counting each $k", LETTERS),
        Change("position", "number", "$x.find($k)", "the index of the first $k in $x (-1 if none)",
               "finding the index of the first $k (-1 if none)", LETTERS),
    ),
    "character": (
        Change("upper", "word", "$x.upper()", "its uppercase form", ""),
        Change("marked", "word", "$x + $k", "itself followed by $k", "", ".-!"),
        Change("marked", "word", "$k + $x", "$k followed by itself", "", "*#_"),
        Change("repeated", "word", "$x * 3", "three copies of itself", ""),
    ),
}
# fmt: on
