"""Every step that a composed task can take. A form, such as "keep", is crossed with every test or change."""

from collections.abc import Iterator
from dataclasses import dataclass

from services.proposer.composed.parts import CHANGES, TESTS, Constants
from services.proposer.families.steps import STEPS
from services.proposer.families.worked import RESULTS, worked_code

# For each kind of list: its items' kind, and what code and statements call one.
LISTS = {"numbers": ("number", "num", "number"), "words": ("word", "word", "string")}
_LIST_OF = {"number": "numbers", "word": "words"}


@dataclass(frozen=True)
class Move:
    form: str  # forms are drawn evenly, however many moves each has, so a move in two is likelier
    takes: str
    gives: str  # nothing follows "end"
    name: str
    code: str
    result: str
    action: str
    k: Constants = ()


def all_moves() -> list[Move]:
    return [*_of_items(), *_of_lists(), *_of_characters(), *_of_dicts(), *_of_pairs(), *built_in_moves()]


def _each(template: str, wordings: str) -> str:
    """Every frame with every wording, which goes in at `{}` as it is, and at `{many}` in the plural."""
    frames, options = template.split(" | "), wordings.split(" | ")
    return " | ".join(frame.format(each, many=_plural(each)) for frame in frames for each in options)


def _plural(predicate: str) -> str:
    verb, _, rest = predicate.partition(" ")
    verb = {"is": "are", "has": "have", "does": "do"}.get(verb, verb.removesuffix("s"))
    return f"{verb} {rest}".replace(" in it", " in them").replace(" its ", " their ")


def _of_items() -> Iterator[Move]:
    for kind in ("number", "word"):
        for change in CHANGES[kind]:
            for form in ("change", "change too"):
                yield Move(form, kind, change.gives, change.name, *change[2:])
        for name, code, one, k in TESTS[kind]:
            result = _each("whether $x {} | True if $x {}, else False", one)
            yield Move("test", kind, "end", f"is_{name}", code, result, _each("checking if it {}", one), k)
            yield Move(
                "choose",
                kind,
                "end",
                "answer",
                f"'yes' if {code} else 'no'",
                _each("'yes' if $x {}, and 'no' otherwise", one),
                _each("answering 'yes' if it {} and 'no' if not", one),
                k,
            )


def _of_lists() -> Iterator[Move]:
    for kind, (item, v, noun) in LISTS.items():
        loop = f"for {v} in $x"
        for name, code, one, k in TESTS[item]:
            test = code.replace("$x", v)
            # fmt: off
            for form, gives, variable, body, result, action in (
                ("keep", kind, name, f"[{v} {loop} if {test}]",
                 f"a list of the {noun}s in $x that {{many}} | the items of $x that {{many}} | "
                 f"the {noun}s that {{many}} among $x",
                 f"keeping the {noun}s that {{many}}"),
                ("drop", kind, "kept", f"[{v} {loop} if not {test}]",
                 f"$x without the {noun}s that {{many}}", f"removing every {noun} that {{}}"),
                ("count", "number", "count", f"sum(1 {loop} if {test})",
                 f"the number of items in $x that {{many}} | how many {noun}s in $x {{many}}",
                 f"counting the {noun}s that {{many}}"),
                ("quantify", "end", "found", f"any({test} {loop})",
                 f"whether any {noun} in $x {{}} | True if at least one {noun} in $x {{}}, else False",
                 f"checking if any {noun} {{}}"),
                ("quantify", "end", "every", f"all({test} {loop})",
                 f"whether every {noun} in $x {{}} | True if all {noun}s in $x {{many}}, else False",
                 f"checking if every {noun} {{}}"),
                ("locate", "numbers", "indices", f"[i for i, {v} in enumerate($x) if {test}]",
                 f"a list of the indices of the {noun}s in $x that {{many}}",
                 f"listing the index of each {noun} that {{}}"),
            ):
                # fmt: on
                yield Move(form, kind, gives, variable, body, _each(result, one), _each(action, one), k)
        for name, gives, code, result, _, k in CHANGES[item]:
            changed = code.replace("$x", v)
            of_each = (
                f"a list of {each.replace('$x', f'each {noun} in $x')}"
                if each.endswith("$x")
                else f"$x with each {noun} replaced by {each.replace('$x', 'itself')}"
                for each in result.split(" | ")
            )
            mapped = " | ".join(of_each)
            for form in ("map", "map too"):
                yield Move(
                    form,
                    kind,
                    _LIST_OF.get(gives, "end"),
                    name,
                    f"[{changed} {loop}]",
                    mapped,
                    _each(f"replacing each {noun} by {{}}", result.replace("$x", "itself")),
                    k,
                )
            yield Move(
                "index",
                kind,
                "table" if gives == "number" and item == "word" else "end",
                "mapping",
                f"{{{v}: {changed} {loop}}}",
                _each(f"a dict that maps each {noun} in $x to {{}}", result.replace("$x", f"that {noun}")),
                _each(f"making a dict from each {noun} to {{}}", result.replace("$x", f"that {noun}")),
                k,
            )


def _of_characters() -> Iterator[Move]:
    for name, code, one, k in TESTS["character"]:
        test, loop = code.replace("$x", "char"), "for char in $x"
        # fmt: off
        for gives, variable, body, result, action in (
            ("word", name, f"''.join(char {loop} if {test})", "a string of each character in $x that {}",
             "keeping each character that {}"),
            ("word", "kept", f"''.join(char {loop} if not {test})", "$x without any character that {}",
             "removing every character that {}"),
            ("number", "count", f"sum(1 {loop} if {test})", "the count of every character in $x that {}",
             "counting each character that {}"),
            ("end", "found", f"any({test} {loop})", "whether any character in $x {}",
             "checking if any character {}"),
        ):
            # fmt: on
            yield Move("characters", "word", gives, variable, body, _each(result, one), _each(action, one), k)
    for name, _, code, result, _, k in CHANGES["character"]:
        body = f"''.join({code.replace('$x', 'char')} for char in $x)"
        wordings = f"$x with each character replaced by {result}", f"replacing each character by {result}"
        yield Move("characters", "word", "word", name, body, *wordings, k)


def _of_dicts() -> Iterator[Move]:
    loop = "for key, value in $x.items()"
    for _, code, one, k in TESTS["number"]:
        test = code.replace("$x", "value")
        result = _each("a list of each key of the dict $x whose value {}", one)
        action = _each("listing each key whose value {}", one)
        yield Move("keys", "table", "words", "keys", f"[key {loop} if {test}]", result, action, k)
        result = _each("the dict $x with only each entry whose value {}", one)
        action = _each("keeping each entry whose value {}", one)
        yield Move("entries", "table", "table", "kept", f"{{key: value {loop} if {test}}}", result, action, k)
    for name, gives, code, result, _, k in CHANGES["number"]:
        body, result = f"{{key: {code.replace('$x', 'value')} {loop}}}", result.replace("$x", "itself")
        result, action = (_each(f"{each} {{}}", result) for each in _VALUE_WORDINGS)
        yield Move("values", "table", "table" if gives == "number" else "end", name, body, result, action, k)


_VALUE_WORDINGS = "the dict $x with each value replaced by", "replacing each value by"


def _of_pairs() -> Iterator[Move]:
    """These only begin a task, so they name its arguments."""
    for takes, gives, name, code, result in (
        ("two numbers", "number", "total", "$a + $b", "the sum of $a and $b"),
        ("two numbers", "number", "product", "$a * $b", "the product of $a and $b"),
        ("two numbers", "number", "difference", "$a - $b", "the difference $a minus $b"),
        ("two numbers", "number", "larger", "max($a, $b)", "the larger of $a and $b"),
        ("two numbers", "number", "smaller", "min($a, $b)", "the smaller of $a and $b"),
        ("two words", "word", "joined", "$a + $b", "the concatenation of $a and $b"),
        ("two lists", "numbers", "joined", "$a + $b", "the concatenation of $a and $b"),
        (
            "two lists",
            "numbers",
            "shared",
            "[num for num in $a if num in $b]",
            "the items of $a found in $b",
        ),
        ("small", "numbers", "span", "list(range(1, $a + 1))", "the integers from 1 to $a inclusive"),
        ("rows", "numbers", "sums", "[sum(row) for row in $a]", "the sums of the lists in $a"),
        ("rows", "numbers", "sizes", "[len(row) for row in $a]", "the lengths of the lists in $a"),
        ("rows", "numbers", "firsts", "[row[0] for row in $a]", "the first items of the lists in $a"),
    ):
        yield Move("begin", takes, gives, name, code, result, "")


def built_in_moves() -> Iterator[Move]:
    """The steps of the built-in chains."""
    either = "reversed head tail rest front sorted"
    for form, takes, gives, names in (
        ("classic", "numbers", "numbers", "evens odds positives negatives above below"),
        ("classic too", "numbers", "numbers", "squares doubles magnitudes"),
        ("order", "numbers", "numbers", either),
        ("order too", "numbers", "numbers", either),
        ("reduce", "numbers", "number", "sum count max min first last"),
        ("reduce too", "numbers", "number", "sum count max min first last"),
        ("reduce again", "numbers", "number", "sum count max min first last"),
        ("order", "words", "words", either),
        ("order too", "words", "words", either),
        ("classic", "words", "words", "long uppers endings"),
        ("classic too", "words", "numbers", "lengths"),
        ("reduce", "words", "word", "first last"),
        ("reduce too", "words", "word", "joined"),
        ("reduce too", "words", "number", "count"),
        ("classic", "number", "number", "square double plus minus times abs"),
        ("classic", "number", "end", "is_odd text"),
        ("classic", "word", "word", "upper lower reversed start end skip chop initial twice"),
        ("classic too", "word", "number", "length occurrences"),
        ("split", "sentence", "words", "words"),
        ("classic", "table", "numbers", "values"),
        ("classic too", "table", "numbers", "values"),
        ("classic again", "table", "words", "keys"),
    ):
        for name in names.split():
            step = STEPS[name]
            k = [each for each in step.k if each is not None]
            yield Move(
                form, takes, gives, RESULTS.get(name, name), worked_code(step), step.result, step.action, k
            )
