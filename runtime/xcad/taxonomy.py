"""The tree of decisions that leads to a diagnosis."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xcad.errors import DataError

ROOT = 0
MAX_DEPTH = 16


@dataclass(frozen=True)
class Node:
    code: str
    name: str
    parent: int
    depth: int
    malignant: bool


@dataclass(frozen=True)
class Level:
    """One batched step. Each row decides among one node's children; spare rows are padding."""

    nodes: NDArray[np.int32]  # [rows] the node that each row expands
    parents: NDArray[np.int32]  # [rows] the row of the level above whose LSTM state it continues
    legal: NDArray[np.float32]  # [rows, nodes] 1 for its children; a padding row has the root, which is nobody's child


class Taxonomy:
    """Nodes are numbered breadth first, from the root."""

    def __init__(self, tree: Sequence[Mapping[str, Any]]) -> None:
        """`tree` lists the root's children: `code`, `name`, and perhaps `children` and `malignant`.

        Everything under a malignant node is malignant.
        """
        self.tree = tree
        self.nodes = _flatten(tree)
        self.children = [
            [child for child, node in enumerate(self.nodes) if node.parent == parent and child != ROOT]
            for parent in range(len(self.nodes))
        ]
        self.leaves = self.leaves_under(ROOT)
        self.codes = [self.nodes[leaf].code for leaf in self.leaves]
        self.malignant = np.array([self.nodes[leaf].malignant for leaf in self.leaves])
        self._expanded = [
            [index for index, node in enumerate(self.nodes) if node.depth == depth and self.children[index]]
            for depth in range(self.nodes[-1].depth)
        ]
        self.rows = max(map(len, self._expanded))
        self.levels = [self._level(depth) for depth in range(len(self._expanded))]

    def path(self, node: int) -> list[int]:
        """The decisions that lead to `node`, itself included and the root not."""
        return [] if node == ROOT else [*self.path(self.nodes[node].parent), node]

    def decided_at(self, node: int) -> tuple[int, int]:
        """The level and row of the step that chose between `node` and its siblings."""
        level = self.nodes[node].depth - 1
        return level, self._expanded[level].index(self.nodes[node].parent)

    def leaves_under(self, node: int) -> list[int]:
        return [leaf for child in self.children[node] for leaf in self.leaves_under(child)] or [node]

    def _level(self, depth: int) -> Level:
        nodes, parents = np.zeros(self.rows, np.int32), np.zeros(self.rows, np.int32)
        legal = np.zeros((self.rows, len(self.nodes)), np.float32)
        for row, node in enumerate(self._expanded[depth]):
            nodes[row] = node
            parents[row] = 0 if node == ROOT else self.decided_at(node)[1]
            legal[row, self.children[node]] = 1
        legal[len(self._expanded[depth]) :, ROOT] = 1
        return Level(nodes, parents, legal)


def _flatten(tree: Sequence[Mapping[str, Any]]) -> list[Node]:
    nodes = [Node("", "", ROOT, 0, malignant=False)]
    pending = [(entry, ROOT) for entry in tree]
    for entry, parent in pending:
        if nodes[parent].depth == MAX_DEPTH:
            raise DataError(f"the taxonomy is more than {MAX_DEPTH} levels deep")
        pending += [(child, len(nodes)) for child in entry.get("children", ())]
        malignant = nodes[parent].malignant or entry.get("malignant", False)
        nodes.append(Node(entry["code"], entry["name"], parent, nodes[parent].depth + 1, malignant))
    if len(tree) < 2:
        raise DataError("a taxonomy needs at least two choices at its top level")
    if repeated := [code for code, count in Counter(node.code for node in nodes).items() if count > 1]:
        raise DataError(f"the taxonomy uses the code {repeated[0]!r} twice")
    return nodes
