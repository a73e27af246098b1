"""From a source's graph to the plan of one artifact."""

from __future__ import annotations

import importlib

from poolbuild.compiler.images import TO_LAST, with_real_images
from poolbuild.compiler.labels import require_one_prediction
from poolbuild.ir.graph import Graph
from poolbuild.jobs import ArtifactOptions
from poolbuild.passes.layout import Order
from poolbuild.passes.lowering import lower
from poolbuild.passes.nhwc_ports import with_nhwc_ports
from poolbuild.targets import TARGETS
from poolbuild.writers.base import Plan, Writer


def writer_for(target: str) -> Writer:
    writer: Writer = importlib.import_module(TARGETS[target].writer).WRITER
    return writer


def plan_artifact(graph: Graph, target: str, options: ArtifactOptions) -> Plan:
    """`graph` is already prepared."""
    writer = writer_for(target)
    notes = _unheld_settings(graph, target, writer, options)
    precision = TARGETS[target].precision(options.precision)
    # By a port's source name: the transpose from the artifact's layout back to the source's.
    inputs_turned: dict[str, Order] = {}
    outputs_turned: dict[str, Order] = {}
    if "labels" in writer.settings:
        require_one_prediction(graph, target)
    if "image-inputs" in writer.settings:
        graph, turned_images = with_real_images(graph, target)
        inputs_turned = dict.fromkeys(turned_images, TO_LAST)
    if options.layout == "nhwc" and writer.nhwc_ports:
        graph, turned = with_nhwc_ports(graph, notes)
        inputs_turned = {port.name: turned[port] for port in graph.inputs if port in turned}
        outputs_turned = {port.name: turned[port] for port in graph.outputs if port in turned}

    new = dict(options.rename)
    sides = [
        [p._replace(name=new.get(p.name, p.name)) for p in s] for s in (graph.inputs, graph.outputs)
    ]
    plan = writer.plan(
        lower(Graph(*sides), writer.capabilities), options._replace(precision=precision)
    )
    inputs = {port.name: plan.inputs[new.get(port.name, port.name)] for port in graph.inputs}
    outputs = {port.name: plan.outputs[new.get(port.name, port.name)] for port in graph.outputs}
    for old, name in (inputs | outputs).items():
        if new.get(old, name) != name:
            notes.append(f"{target} can't use the name {new[old]!r}, so {old!r} is {name!r} there")
    port_axes = {inputs[name]: order for name, order in inputs_turned.items()}
    port_axes |= {outputs[name]: order for name, order in outputs_turned.items()}
    return plan._replace(
        inputs=inputs, outputs=outputs, warnings=notes + plan.warnings, port_axes=port_axes
    )


def _unheld_settings(
    graph: Graph, target: str, writer: Writer, options: ArtifactOptions
) -> list[str]:
    """A note for each setting that the format has no place for. The artifact is right without."""
    given = {
        "labels": any(port.labels for port in graph.outputs),
        "metadata": options.metadata,
        "deployment-target": options.deployment_target,
        "layout": options.layout == "nhwc" and not writer.nhwc_ports,
    }
    unheld = [key for key, is_set in given.items() if is_set and key not in writer.settings]
    notes = [
        f"{target} has no place for the setting {key}, and is built without it" for key in unheld
    ]
    if options.precision not in (None, *TARGETS[target].precisions):
        notes.append(f"{target} stays fp32: poolbuild writes no {options.precision} weights for it")
    return notes
