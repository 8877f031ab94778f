"""The sandbox has no pytest. This is source for the parts of it that proposed tests use, to run as setup."""

import ast

_PARTS = {
    "raises": """
    class raises:
        def __init__(self, kind, match=""):
            self.kind, self.pattern = kind, match
        def __enter__(self):
            return self
        def __exit__(self, kind, value, trace):
            import re
            assert kind is not None
            self.type, self.value = kind, value
            return issubclass(kind, self.kind) and bool(re.search(self.pattern, str(value)))""",
    "approx": """
    class approx:
        def __init__(self, due, rel=None, abs=None):
            self.due, self.limits = due, (rel, abs)
        def __eq__(self, got):
            due, (rel, least) = self.due, self.limits
            if isinstance(due, (list, tuple, dict)):
                keys = due if isinstance(due, dict) else range(len(due))
                return len(got) == len(due) and all(type(self)(due[k], rel, least) == got[k] for k in keys)
            if not (isinstance(due, (int, float, complex)) and isinstance(got, (int, float, complex))):
                return got == due
            rel = (1e-6 if least is None else 0) if rel is None else rel
            return got == due or abs(got - due) <= max(rel * abs(due), 1e-12 if least is None else least)""",
    "mark": """
    class mark:
        def parametrize(names, rows, ids=None):
            names = names.replace(",", " ").split() if isinstance(names, str) else names
            rows = [[row] if len(names) == 1 else row for row in rows]
            def decorate(test):
                def each(*instance, **given):
                    for row in rows:
                        test(*instance, **given, **dict(zip(names, row)))
                return each
            return decorate""",
    "fail": """
    def fail(reason=""):
        raise AssertionError(reason)""",
}


def stand_in(body: list[ast.stmt]) -> str | None:
    """What replaces the imports of pytest. None if more of it is used than is here, such as fixtures."""
    modules = {"pytest"}
    aliases: dict[str, str] = {}
    for statement in body:
        match statement:
            case ast.Import([ast.alias("pytest", other)]):
                modules.add(other or "pytest")
            case ast.ImportFrom("pytest", names):
                aliases |= {alias.asname or alias.name: alias.name for alias in names}
            case ast.ClassDef("pytest"):  # a task that has been through here before
                return ""
    used = set(aliases.values())
    for node in (part for statement in body for part in ast.walk(statement)):
        match node:
            case ast.Attribute(ast.Name(module), name) if module in modules:
                used.add(name)
            case ast.Attribute(ast.Attribute(ast.Name(module), "mark"), name) if module in modules:
                used.add("mark" if name == "parametrize" else name)
    if not used <= _PARTS.keys():
        return None
    if not used:
        return ""
    lines = ["class pytest:" + "".join(source for name, source in _PARTS.items() if name in used)]
    lines += [f"{module} = pytest" for module in sorted(modules - {"pytest"})]
    return "\n".join(lines + [f"{alias} = pytest.{name}" for alias, name in aliases.items()])
