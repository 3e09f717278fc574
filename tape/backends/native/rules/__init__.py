"""How each kind of node becomes steps. A node that no rule takes runs on the host."""

from collections.abc import Callable

import numpy as np

from tape.backends.native.lowering import InterleavedNode, Lowering, Unsupported, is_emitted
from tape.backends.native.rules import (
    decompositions,
    elementwise,
    fourier,
    gufuncs,
    host,
    indexing,
    linalg,
    matmul,
    reductions,
    searching,
    shapes,
)
from tape.graph import Node

Rule = Callable[[Lowering, Node], None]

_ANY_DTYPE: dict[str, Rule] = {**shapes.VIEW_RULES, "getitem": indexing.getitem, "guard": host.guard}
_EMITTED_DTYPES: dict[str, Rule] = {
    **elementwise.RULES,
    **reductions.RULES,
    **linalg.RULES,
    **decompositions.RULES,
    **fourier.RULES,
    "concatenate": shapes.join,
    "stack": shapes.join,
    "setitem": indexing.update,
    "add_at": indexing.update,
    "searchsorted": searching.searchsorted,
    "matmul": matmul.matmul,
    "convolve": matmul.convolve,
}


def _add(lowering: Lowering, node: Node) -> None:
    if not matmul.add_to_product(lowering, node):
        elementwise.ufunc(lowering, node)


def _find_rule(node: Node) -> Rule:
    if isinstance(node, InterleavedNode) and node.op_type not in fourier.RULES:
        if node.op_type in gufuncs.GUFUNCS and all(is_emitted(value.dtype) for value in node.inputs):
            return gufuncs.by_lapack
        raise Unsupported
    if node.op_type in _ANY_DTYPE:
        return _ANY_DTYPE[node.op_type]
    if not all(is_emitted(value.dtype) for value in node.inputs + node.outputs):
        raise Unsupported
    if node.kernel is np.add and not node.attrs:
        return _add
    if isinstance(node.kernel, np.ufunc) and node.kernel.signature is None and not node.attrs:
        return elementwise.ufunc
    if node.op_type in _EMITTED_DTYPES:
        return _EMITTED_DTYPES[node.op_type]
    raise Unsupported


def lower_node(lowering: Lowering, node: Node) -> None:
    """Add the steps of one node."""
    try:
        _find_rule(node)(lowering, node)
    except Unsupported:
        host.run_on_host(lowering, node)
