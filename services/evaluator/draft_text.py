"""What can be told about a written statement by reading it."""

import ast
import re

LEAKED_CHARACTERS = 16  # of code, without spaces. Less is a formula, such as `a * b + 1`.


def names_function(statement: str, name: str) -> bool:
    """As code, since "add two numbers" does not say that the function is `add`."""
    word = re.escape(name)
    as_code = rf"\b{word}\(|[`'\"*]{word}[`'\"*]|\b(?:[Ff]unction|named|called) {word}\b"
    return bool(re.search(as_code if name.isalpha() and name.islower() else rf"\b{word}\b", statement))


def leaks(statement: str, reference: ast.Module) -> bool:
    """Whether it quotes a function's body, or a line of the reference that is more than a formula."""
    if re.search(r"\bdef \w+\(.*\).*:\s+(?:return|for|while|if)\b", statement):
        return True
    text = _squeezed(statement)
    for node in ast.walk(reference):
        if isinstance(node, ast.Return | ast.Assign | ast.AugAssign) and node.value:
            code = _squeezed(ast.unparse(node.value))
            # Data, such as the vowels or a message, belongs in a statement.
            computes = any(isinstance(part, ast.Call | ast.comprehension) for part in ast.walk(node.value))
            if computes and len(code) >= LEAKED_CHARACTERS and code in text:
                return True
    return False


def _squeezed(code: str) -> str:
    return re.sub(r"[\s()]", "", code.replace('"', "'"))
