"""Find the counters, logs and caches that a function changes as it runs.

They are not inputs, so they are no part of its identity. A value that could be either counts as an
input: equal functions with different digests lose a comparison, but the reverse gives a wrong one.
"""

import ast
import inspect
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from numbers import Number
from types import FunctionType
from typing import Any

from .function_syntax import FunctionNode, find_function_node, find_operands

#: A variable's name, followed by attribute names and constant subscripts.
type AccessPath = tuple[Any, ...]

#: Container methods whose call counts as a write.
_MUTATING_METHODS = frozenset(
    {"append", "appendleft", "extend", "add", "clear", "popitem", "setdefault"}
)


class _Access(Enum):
    READ = auto()
    #: ``x = value``
    ASSIGN = auto()
    #: ``x += value``, or ``x = x + value``
    INCREMENT = auto()
    #: ``x.append(value)``, or ``x[key] = value``
    INSERT = auto()


class RuntimeState:
    """The variables, attributes, items and containers that a set of functions writes."""

    def __init__(self) -> None:
        self._written_slots: set[tuple[int, Any]] = set()
        self._written_containers: set[int] = set()
        self._read_containers: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._written_slots or self._written_containers)

    def has_slot(self, owner: Any, key: Any) -> bool:
        """Return whether the item or attribute `key` of `owner` is written."""
        return (id(owner), key) in self._written_slots

    def has_container(self, value: Any) -> bool:
        """Return whether `value` is a log or a cache: it is filled, and not read as data."""
        return id(value) in self._written_containers and id(value) not in self._read_containers

    def add_function(self, function: FunctionType, variables: Mapping[str, Any]) -> None:
        """Record what `function` writes and reads.

        Args:
            function: A function of the user's.
            variables: Its globals, closure variables, default arguments and `self`, by name.
        """
        code = function.__code__
        rebound = find_operands(code, "STORE_GLOBAL")
        owners: dict[str, Any] = dict.fromkeys(rebound, function.__globals__)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        owners |= {name: cells[name] for name in find_operands(code, "STORE_DEREF") & cells.keys()}
        if (node := find_function_node(code)) is None:
            self._written_slots.update((id(owner), name) for name, owner in owners.items())
            return
        for (name, *keys), access in _find_accesses(node):
            values = [owners.get(name), variables.get(name)]
            for key in keys:
                values.append(_get_member(values[-1], key))
            owner, value, key = *values[-2:], (name, *keys)[-1]
            if access is _Access.READ:
                self._read_containers.update(map(id, values))
            elif access is _Access.INSERT:
                if isinstance(value, dict | list | set | deque):
                    self._written_containers.add(id(value))
            elif owner is not None and (
                isinstance(value, Number | None)
                if access is _Access.INCREMENT
                else not _is_constructor_argument(owner, key)
            ):
                self._written_slots.add((id(owner), key))


def _get_member(owner: Any, key: Any) -> Any:
    """Return an item or attribute without running the user's code; None if there is none."""
    if isinstance(owner, dict):
        return dict.get(owner, key)
    if isinstance(owner, list | tuple) and isinstance(key, int):
        return owner[key] if key < len(owner) else None
    return inspect.getattr_static(owner, key, None) if isinstance(key, str) else None


def _is_constructor_argument(owner: Any, name: Any) -> bool:
    """Return whether the caller can set attribute `name`, which makes it an input.

    This holds even if a method assigns a default to it.
    """
    constructor = type(owner).__init__
    return inspect.isfunction(constructor) and name in constructor.__code__.co_varnames


def _find_accesses(function: FunctionNode) -> Iterator[tuple[AccessPath, _Access]]:
    nodes = list(ast.walk(function))
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    stored_keys = {
        ast.unparse(node.slice)
        for node in nodes
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        if not isinstance(node.slice, ast.Constant)
    }
    for name in (node for node in nodes if isinstance(node, ast.Name)):
        path: AccessPath = (name.id,)
        node: ast.Name | ast.Attribute | ast.Subscript = name
        while True:
            match parent := parents[node]:
                case ast.Attribute(attr=step) | ast.Subscript(slice=ast.Constant(value=step)):
                    path, node = (*path, step), parent
                case _:
                    break
        is_method_call = isinstance(parent, ast.Call) and parent.func is node and len(path) > 1
        match parent:
            case ast.AugAssign(target=target) if target is node:
                yield path, _Access.INCREMENT
            case ast.Assign(value=value) if node in parent.targets and _contains_expression(
                value, node
            ):
                yield path, _Access.INCREMENT if isinstance(value, ast.BinOp) else _Access.READ
            case _ if isinstance(node.ctx, ast.Store):
                yield path, _Access.ASSIGN
            case ast.Call() if is_method_call and path[-1] in _MUTATING_METHODS:
                yield path[:-1], _Access.INSERT
            case ast.Subscript(value=container, ctx=ast.Store()) if container is node:
                yield path, _Access.INSERT
            # A cache is tested for a key and read at the key that it is written at.
            case ast.Subscript(slice=key) if key is not node and ast.unparse(key) in stored_keys:
                pass
            case ast.Call(func=ast.Attribute(attr="get"), args=[key, *_]) if (
                is_method_call and ast.unparse(key) in stored_keys
            ):
                pass
            case ast.Compare(ops=[ast.In() | ast.NotIn()]) | ast.Call(func=ast.Name(id="len")):
                pass
            case _:
                yield path, _Access.READ


def _contains_expression(expression: ast.expr, target: ast.expr) -> bool:
    text = ast.unparse(target)
    return any(
        type(node) is type(target) and ast.unparse(node) == text for node in ast.walk(expression)
    )
