"""Reads a project's file so that its code also works in a script that lies elsewhere."""

import ast
import os
from pathlib import Path

from whydied.model import InputError
from whydied.reduce.trees import Definition, dotted, expression, loads, rewritten

_OWN_FILE = {"request.path": "Path({})", "request.fspath": "Path({})", "request.module.__file__": "{}"}


def import_root(file: str) -> str:
    """The folder that a runner puts on the path for the file."""
    return str(next(folder for folder in Path(file).parents if not (folder / "__init__.py").exists()))


def module_name(file: str) -> str:
    return os.path.relpath(file, import_root(file)).removesuffix(".py").replace(os.sep, ".")


def parsed(file: str) -> ast.Module:
    try:
        return ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot read {file} as Python: {error}. Run whydied with the tests' Python or newer."
        ) from None


def path_of(file: str, directory: str) -> str:
    """An expression for the file's path, which holds in a copy of `directory` and in another environment."""
    if f"-packages{os.sep}" in file:
        return f"importlib.util.find_spec({module_name(file)!r}).origin"
    return f"os.path.abspath({os.path.relpath(file, directory)!r})"


def relocated(file: str, directory: str, test_file: str = "") -> ast.Module:
    """With what depends on the file's place spelt out. pytest's `request` knows that of `test_file`."""
    module = module_name(file)
    package = module.split(".")[:-1]
    places = {name: form.format(path_of(test_file, directory)) for name, form in _OWN_FILE.items() if test_file}
    places |= {"__file__": path_of(file, directory), "__package__": repr(".".join(package))}

    def placed(node: ast.AST) -> ast.AST | list[ast.stmt] | None:
        if isinstance(node, ast.ImportFrom) and node.level:
            above = package[: len(package) - node.level + 1]
            node.module, node.level = ".".join([*above, *filter(None, [node.module])]), 0
        if isinstance(node, ast.If) and "__name__" in loads(node.test):
            return []
        if isinstance(node, ast.Call):  # as in `pkgutil.get_data(__name__, ...)`
            node.args = [ast.Constant(module) if dotted(each) == "__name__" else each for each in node.args]
        if isinstance(node, ast.FunctionDef | ast.arg):  # only `from __future__` made some of these harmless
            setattr(node, "returns" if isinstance(node, ast.FunctionDef) else "annotation", None)
        if isinstance(node, ast.AnnAssign) and node.value and node.col_offset == 0:
            return ast.Assign([node.target], node.value, lineno=0)
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return []
        if isinstance(node, Definition):
            node.file = file  # type: ignore[union-attr]
        is_read = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
        return expression(places[dotted(node)]) if is_read and dotted(node) in places else None

    return rewritten(parsed(file), placed)
