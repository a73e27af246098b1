"""Making every accelerator leave an operator to the CPU, as the format can't say "in fp32".

No GPU back end takes a tensor of five axes, and XNNPACK runs one as fast as any other.

Before: y = log(x[1, 80])
After:  y = reshape(log(reshape(x, [1, 1, 1, 1, 80])), [1, 80])

A convolution has no such form, and declares a version that only the CPU has. An operator that has
neither goes into a subgraph that LiteRT keeps from all delegates, XNNPACK too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from poolbuild.encoding import tflite_schema as schema
from poolbuild.encoding.flatbuffer import Table
from poolbuild.writers.tflite.gpu import FOR_SPEED, LOOP, support
from poolbuild.writers.tflite.gpu.late_shapes import known_ahead
from poolbuild.writers.tflite.subgraph import Operator, Subgraph, op_names

# It gives an operator's inputs and options on five axes, and adds what makes those inputs.
_Form: TypeAlias = Callable[[], tuple[tuple[int, ...], Table | None]]

_AXES = 5
_ELEMENTWISE = op_names(
    "ABS ADD CAST CEIL COS DIV ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU LOG LOGICAL_NOT "
    "LOGISTIC MAXIMUM MINIMUM MUL NEG RELU RELU6 RELU_N1_TO_1 ROUND SELECT_V2 SIN SOFTMAX SQRT "
    "SUB TANH"
)
# LiteRT's own kernels broadcast only four axes in these.
_WITHOUT_BROADCASTING = op_names(
    "EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_OR POW"
)
_MIRRORED = {"GREATER": "LESS", "LESS_EQUAL": "GREATER_EQUAL"}
_ALONG_AXES = ("CUMSUM", "MEAN", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM")
# For each of an op's vectors that have an entry for each axis, that of a new axis.
_NEW_ENTRIES: dict[str, Sequence[Any]] = {
    "MIRROR_PAD": [(0, 0)],
    "PAD": [(0, 0)],
    "PADV2": [(0, 0)],
    "SLICE": [0, 1],
    "STRIDED_SLICE": [0, 1, 1],
    "TILE": [1],
}


def keep_on_the_cpu(subgraph: Subgraph, wide_ports: Sequence[bool] = ()) -> None:
    """`wide_ports` says which of a loop's variables have five axes from one turn to the next."""
    if wide_ports or any(x.cause or x.blocks for x in subgraph.operators):
        _Widener(subgraph).run(wide_ports)


def _is_kept_whole(body: Subgraph) -> bool:
    return body.is_delegated and any(x.cause == LOOP for x in body.operators)


class _Widener:
    """Writes a subgraph's operators again. A tensor gets each of its two shapes only if needed."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._out, self._old = subgraph, subgraph.operators
        self._known = known_ahead(subgraph) | subgraph.widened_weights()
        self._twins: dict[int, int] = {}
        # The tensors that are still to be written, each with one that has its elements.
        self._views: dict[int, int] = {}
        # For each tensor, the operator that it comes from.
        self._makers: dict[int, Operator] = {}
        self._current = self._old[0]

    def run(self, wide_ports: Sequence[bool]) -> None:
        out = self._out
        out.operators = []
        flags = wide_ports or [False] * len(out.inputs)
        out.inputs = [self._made(x) if f else x for x, f in zip(out.inputs, flags, strict=True)]
        for operator in self._old:
            self._current = operator
            self._makers |= dict.fromkeys(operator.outputs, operator)
            self._add(operator)
        is_body = len(wide_ports) == len(out.outputs)
        flags = wide_ports if is_body else [False] * len(out.outputs)
        outputs: list[int] = []
        for x, is_wide in zip(out.outputs, flags, strict=True):
            found = self._wide(x) if is_wide else self._narrow(x)
            is_passed_on = is_body and found == out.inputs[len(outputs)]
            if is_wide and not is_passed_on and (found in outputs or found in out.inputs):
                found = self._reshaped(found, self._twin_of(x))
            outputs.append(found)
        out.outputs = outputs
        out.stand_ins |= {x: self._twins[x] for x in self._views if x in self._twins}
        out.stand_ins |= {x: y for x, y in self._views.items() if x not in self._twins}

    def _add(self, operator: Operator) -> None:
        if operator.name == "WHILE" and _is_kept_whole(operator.blocks[1]):
            self._add_loop(operator)
            return
        for block in dict.fromkeys(operator.blocks):
            keep_on_the_cpu(block)
            if operator.blocks[0] is operator.blocks[1]:
                self._out.adopt_stand_ins(block)
        is_kept = (
            self._out.is_delegated and operator.cause and operator.outputs[0] not in self._known
        )
        # The starts of an update stay a vector.
        is_settled = operator.name == "PAD" and support.is_never_taken(self._out, operator)
        if is_kept and support.has_op(operator.name) and not is_settled and self._widened(operator):
            return
        plain = operator._replace(inputs=tuple(map(self._narrow, operator.inputs)))
        if is_kept and not support.is_never_taken(self._out, operator):
            plain = self._declined(plain, is_needed=operator.cause not in FOR_SPEED)
        self._out.operators.append(plain)

    def _declined(self, operator: Operator, *, is_needed: bool) -> Operator:
        """A form that the GPU leaves. A call slows the CPU, so it is made only if `is_needed`."""
        if operator.name in _MIRRORED:
            operator = operator._replace(
                name=_MIRRORED[operator.name], inputs=operator.inputs[::-1]
            )
        if version := support.DECLINED_VERSIONS.get(operator.name):
            return operator._replace(version=version)
        if not is_needed:
            return operator
        name = self._out.namer.fresh(f"{schema.NO_DELEGATE}fp32")
        return self._out.call_of([operator], operator.outputs, name)

    def _add_loop(self, loop: Operator) -> None:
        body = loop.blocks[1]
        flags = [
            all(
                len(body.shape(x)) < _AXES and body.open_shape(x) == body.open_shape(a)
                for x in (a, b)
            )
            and len(self._out.shape(first)) == len(body.shape(a))
            for first, a, b in zip(loop.inputs, body.inputs, body.outputs, strict=True)
        ]
        for block in loop.blocks:
            keep_on_the_cpu(block, flags)
        pairs = zip(loop.inputs, flags, strict=True)
        inputs = tuple(self._wide(x) if is_wide else self._narrow(x) for x, is_wide in pairs)
        outputs = tuple(self._made(x) if f else x for x, f in zip(loop.outputs, flags, strict=True))
        self._out.operators.append(loop._replace(inputs=inputs, outputs=outputs))

    def _widened(self, operator: Operator) -> bool:
        """False if it has no form on five axes."""
        out, (result, *others) = self._out, operator.outputs
        if others or "quantization" in out.tensors[result].values:
            return False
        if operator.name == "RESHAPE":
            is_plain = operator.inputs[1] in out.literals and not out.is_constant(
                operator.inputs[0]
            )
            if is_plain:
                self._views[result] = self._holder(operator.inputs[0])
            return is_plain
        if not (form := self._form(operator, _AXES - len(out.shape(result)))):
            return False
        inputs, options = form()
        changed = operator._replace(inputs=inputs, outputs=(self._made(result),), options=options)
        out.operators.append(changed)
        return True

    def _form(self, operator: Operator, new: int) -> _Form | None:
        """With `new` more axes in front."""
        out, name, options = self._out, operator.name, operator.options
        x, *rest = operator.inputs

        def changed(**fields: Any) -> Table:
            assert options
            return options.type(**options.values | fields)

        def on_all(table: Table | None = options) -> tuple[tuple[int, ...], Table | None]:
            return tuple(map(self._wide, operator.inputs)), table

        def on_first(*more: int, table: Table | None = options) -> _Form:
            return lambda: ((self._wide(x), *map(self._narrow, more)), table)

        is_alike = len({out.open_shape(y) for y in operator.inputs}) == 1
        if name in _ELEMENTWISE or name == "BATCH_MATMUL":
            return on_all
        if name in _WITHOUT_BROADCASTING:
            return on_all if is_alike and out.open_shape(x).count(-1) < 2 else None
        if name == "CONCATENATION" and options:
            return partial(on_all, changed(axis=options.values["axis"] + new))
        if name == "DYNAMIC_UPDATE_SLICE":
            return lambda: ((*map(self._wide, (x, rest[0])), self._padded(rest[1], new)), None)
        if name == "FULLY_CONNECTED":
            return on_first(*rest, table=changed(keep_num_dims=True))
        if name == "GATHER" and options and out.dtype(x) != "float16":
            return on_first(*rest, table=changed(axis=options.values["axis"] + new))
        if not all(y in out.literals for y in rest):
            return None
        values = [out.literals[y] for y in rest]
        if name in _ALONG_AXES:
            return on_first(out.literal(values[0] + new))
        if name == "TRANSPOSE":
            return on_first(out.literal([*range(new), *(values[0] + new)]))
        if name not in _NEW_ENTRIES:
            return None
        entries = zip(_NEW_ENTRIES[name], values, strict=False)
        vectors = [out.literal([*[entry] * new, *vector]) for entry, vector in entries]
        if name == "STRIDED_SLICE" and options:
            options = changed(end_mask=options.values.get("end_mask", 0) << new)
        return on_first(*vectors, *rest[len(vectors) :], table=options)

    def _padded(self, starts: int, new: int) -> int:
        """They are constants, or an index that has been padded with zeros."""
        out = self._out
        if starts in out.literals:
            return out.literal([*[0] * new, *out.literals[starts]])
        made = next((x for x in reversed(out.operators) if starts in x.outputs), None)
        if made is None:
            pairs = out.literal([[new, 0]])
            return self._emit("PAD", (starts, pairs), out.like(starts, "wide", shape=[_AXES]))
        out.operators.remove(made)
        pairs = out.literal(out.literals[made.inputs[1]] + [new, 0])
        return self._emit("PAD", (made.inputs[0], pairs), out.like(starts, "wide", shape=[_AXES]))

    def _twin_of(self, tensor: int) -> int:
        out, values = self._out, self._out.tensors[tensor].values
        ones = (1,) * (_AXES - len(values["shape"]))
        shapes = {
            key: (*ones, *values[key]) for key in ("shape", "shape_signature") if key in values
        }
        return out.like(tensor, "wide", **shapes, has_rank=None)

    def _made(self, tensor: int) -> int:
        """What to write in place of a tensor."""
        if len(self._out.shape(tensor)) >= _AXES:
            return tensor
        self._twins[tensor] = self._views[tensor] = self._twin_of(tensor)
        return self._twins[tensor]

    def _holder(self, tensor: int) -> int:
        return self._twins.get(tensor, self._views.get(tensor, tensor))

    def _wide(self, tensor: int) -> int:
        out = self._out
        if len(out.shape(tensor)) >= _AXES:
            return self._narrow(tensor)
        if tensor not in self._twins:
            holder, shape = self._holder(tensor), out.open_shape(tensor)
            if out.open_shape(holder) == (1,) * (_AXES - len(shape)) + shape and -1 not in shape:
                self._twins[tensor] = holder
            elif out.is_constant(holder):
                self._twins[tensor] = self._twin_of(tensor)
            else:
                self._twins[tensor] = self._reshaped(holder, self._twin_of(tensor))
        return self._twins[tensor]

    def _narrow(self, tensor: int) -> int:
        if tensor in self._views:
            holder, reader = self._views[tensor], self._current
            self._current = self._makers.get(tensor, reader)
            if max(len(self._out.shape(x)) for x in (holder, tensor)) < _AXES:
                holder = self._wide(tensor)
            del self._views[tensor]
            self._reshaped(holder, tensor)
            self._current = reader
        return tensor

    def _reshaped(self, source: int, result: int) -> int:
        out = self._out
        old, new = out.open_shape(source), out.open_shape(result)
        if new.count(-1) < 2:
            options = schema.ReshapeOptions(new_shape=new)
            return self._emit("RESHAPE", (source, out.literal(new)), result, options)
        # A constant shape can't say two flexible sizes.
        if len(new) < len(old):
            options = schema.SqueezeOptions(squeeze_dims=range(len(old) - len(new)))
            return self._emit("SQUEEZE", (source,), result, options)
        if len(new) == len(old):
            return self._emit("TRANSPOSE", (source, out.literal(np.arange(_AXES))), result)
        for rank in range(len(old) + 1, len(new) + 1):
            shapes = {"shape": out.shape(result)[-rank:], "shape_signature": new[-rank:]}
            step = result if rank == len(new) else out.like(result, "part", **shapes)
            source = self._emit("EXPAND_DIMS", (source, out.literal([0])), step)
        return result

    def _emit(
        self, name: str, inputs: tuple[int, ...], result: int, options: Table | None = None
    ) -> int:
        layer, cause = self._current.layer, self._current.cause
        self._out.operators.append(Operator(name, inputs, (result,), options, layer, cause))
        return result
