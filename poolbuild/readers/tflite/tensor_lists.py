"""How TensorFlow's converter writes one item into a list, as a Keras layer's loop does each turn.

Before: y = concat(x[:i], item, x[i + 1:])      three operators, two of whose sizes vary
After:  one operator, which is given x, the bounds of both slices, and the item
"""

from __future__ import annotations

from poolbuild.readers.tflite.model_file import Operator, Subgraph


def with_list_writes(subgraph: Subgraph) -> list[Operator]:
    """Such an operator is marked as a custom CONCATENATION. Its handler checks the bounds."""

    def merged(join: Operator) -> Operator:
        if join.type != "CONCATENATION" or len(join.inputs) != 3:
            return join
        head, tail = (subgraph.makers.get(at) for at in join.inputs[::2])
        if not (head and tail and head.type == tail.type == "SLICE"):
            return join
        if not len(head.inputs) == len(tail.inputs) == 3 or head.inputs[0] != tail.inputs[0]:
            return join
        return join._replace(
            inputs=[*head.inputs, *tail.inputs[1:], join.inputs[1]], is_custom=True
        )

    return list(map(merged, subgraph.operators))
