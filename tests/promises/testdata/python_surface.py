"""Print each public name of the Python package, and each parameter that a caller may rely on."""

import ast
import sys
from pathlib import Path

PACKAGE = Path(sys.argv[1]) / "fedcomm"
# Only the package makes these, so their constructors are no part of the promise.
MADE_INSIDE = {"fedcomm.Comm.__init__", "fedcomm.Handle.__init__"}


def public(name):
    return not name.startswith("_") or name.endswith("__")


def parameters(name, arguments):
    positional = arguments.posonlyargs + arguments.args
    required = len(positional) - len(arguments.defaults)
    keywords = list(zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True))
    # One line, since a new required parameter would break callers.
    needed = [a.arg for a in positional[:required]] + [f"{a.arg}=" for a, default in keywords if default is None]
    yield f"{name}({', '.join(needed)})"
    for place, (argument, default) in enumerate(zip(positional[required:], arguments.defaults, strict=True), required):
        yield f"{name} takes {argument.arg}={ast.unparse(default)} in place {place}"
    for argument, default in keywords:
        if default is not None:
            yield f"{name} takes {argument.arg}={ast.unparse(default)}"
    for stars, rest in (("*", arguments.vararg), ("**", arguments.kwarg)):
        if rest:
            yield f"{name} takes {stars}"


def describe(prefix, node):
    if isinstance(node, ast.FunctionDef) and public(node.name) and f"{prefix}.{node.name}" not in MADE_INSIDE:
        yield from parameters(f"{prefix}.{node.name}", node.args)
    elif isinstance(node, ast.ClassDef) and public(node.name):
        name = f"{prefix}.{node.name}"
        yield name
        yield from (f"{name} derives from {ast.unparse(base)}" for base in node.bases if ast.unparse(base)[0] != "_")
        for member in node.body:
            yield from describe(name, member)
        for part in ast.walk(node):
            stored = isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store)
            if stored and ast.unparse(part.value) == "self" and public(part.attr):
                yield f"{name}.{part.attr}"
    elif isinstance(node, ast.AnnAssign) and public(ast.unparse(node.target)):
        yield f"{prefix}.{ast.unparse(node.target)}"


def statements(path):
    return ast.parse(path.read_text(encoding="utf-8")).body


def imported(module, path):
    """Describe the names that a package takes from its own private modules."""
    for node in statements(path):
        if isinstance(node, ast.ImportFrom) and node.level == 1 and node.module:
            names = {alias.name for alias in node.names} & exported(path)
            for definition in statements(path.parent / f"{node.module}.py"):
                if getattr(definition, "name", None) in names:
                    yield from describe(module, definition)


def exported(path):
    lists = [node for node in statements(path) if isinstance(node, ast.Assign)]
    return {
        name for node in lists if ast.unparse(node.targets[0]) == "__all__" for name in ast.literal_eval(node.value)
    }


def surface():
    yield from imported("fedcomm", PACKAGE / "__init__.py")
    for path in [*PACKAGE.glob("[!_]*.py"), *PACKAGE.glob("[!_]*/__init__.py")]:
        module = "fedcomm." + path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        yield from imported(module, path)
        for node in statements(path):
            yield from describe(module, node)


print(*surface(), sep="\n")
