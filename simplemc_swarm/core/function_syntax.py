"""The syntax tree of a function, and its text in a form that no Python version changes."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any

from .user_modules import SIBLING_PREFIX

type FunctionNode = ast.FunctionDef | ast.Lambda

#: Fields of syntax nodes that have no effect on a function's values.
_IGNORED_FIELDS = frozenset({"annotation", "returns", "type_comment", "type_params", "ctx", "kind"})


def iterate_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code of the functions nested in it, without that of annotations."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType) and constant.co_name != "__annotate__":
            yield from iterate_code_objects(constant)


def find_operands(code: CodeType, *operations: str) -> set[str]:
    """Return the names to which `code`, or code nested in it, applies one of `operations`."""
    return {
        instruction.argval
        for nested in iterate_code_objects(code)
        for instruction in dis.get_instructions(nested)
        if instruction.opname in operations
    }


def find_function_node(code: CodeType) -> FunctionNode | None:
    """Return the syntax tree that `code` was compiled from.

    Returns:
        None if there is no source, as after `exec`, or if the file was edited after the import.
    """
    return _find_function_node(code, code.co_filename)


@lru_cache(maxsize=1024)
def _find_function_node(code: CodeType, filename: str) -> FunctionNode | None:
    # Code objects of different files can be equal, so `filename` is part of the cache key.
    linecache.checkcache(filename)
    # The interactive interpreter registers its input by code object, and notebooks by file name.
    lines = linecache.getlines(filename) or linecache._getlines_from_code(code)  # type: ignore[attr-defined]
    module = parse_source("".join(lines))
    for statement in module.body:
        candidates = [node for node in ast.walk(statement) if _is_source_of(node, code)]
        # A notebook compiles each statement separately, which can give other instructions.
        if candidates and any(
            code in _compile_functions(unit) for unit in (module, ast.Module([statement], []))
        ):
            # The walk is breadth-first, so the last of nested lambdas is the innermost.
            return candidates[-1]  # type: ignore[return-value]
    return None


@lru_cache(maxsize=32)
def parse_source(source: str | bytes) -> ast.Module:
    """Return the syntax tree of a module, which is empty if `source` is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError:
        return ast.Module([], [])


@lru_cache(maxsize=32)
def _compile_functions(module: ast.Module) -> list[CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(iterate_code_objects(compile(module, "", "exec", dont_inherit=True)))
    except SyntaxError:
        return []


def _is_source_of(node: ast.AST, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if not isinstance(node, ast.Lambda):
        return False
    # Only their columns distinguish the lambdas of one line.
    body = node.body
    body_span = (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset)
    start, end = body_span[::2], body_span[1::2]
    spans = [span for span in code.co_positions() if None not in span and span[2:] != (0, 0)]
    return (
        (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)
        and bool(spans)
        and all(start <= span[::2] and span[1::2] <= end for span in spans)
    )


def format_code(code: CodeType) -> str:
    """Return the arguments and statements of a function as canonical text.

    Its name, decorators, default values, annotations, docstring and layout are omitted. Without
    source, the instructions are the only record of the operations, so that text is specific to a
    Python version.
    """
    argument_names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    node = find_function_node(code)
    if node is None:
        return f"{argument_names}{_format_instructions(code)}"
    body = [ast.Return(node.body)] if isinstance(node, ast.Lambda) else node.body
    return f"{argument_names}{format_syntax(body)}"


def format_syntax(node: Any) -> str:
    """Format a tree like `ast.dump`, without docstrings or version-specific empty fields."""
    if isinstance(node, list):
        statements = (each for each in node if not _is_docstring(each))
        return f"[{','.join(map(format_syntax, statements))}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (
        f"{name}={format_syntax(value)}"
        for name, value in sorted(ast.iter_fields(node))
        if value and name not in _IGNORED_FIELDS
    )
    return f"{type(node).__name__}({','.join(fields)})"


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _format_instructions(code: CodeType) -> str:
    def format_operand(operand: Any) -> str:
        if isinstance(operand, CodeType):
            return _format_instructions(operand)
        if isinstance(operand, str):
            # The prefix depends on the directory, which is no part of a function's identity.
            return ascii(SIBLING_PREFIX.sub("", operand))
        # The order of a set of strings differs between processes.
        return ascii(sorted(map(ascii, operand)) if isinstance(operand, frozenset) else operand)

    instructions = dis.get_instructions(code)
    return ascii([(each.opname, format_operand(each.argval)) for each in instructions])
