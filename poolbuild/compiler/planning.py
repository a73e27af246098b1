"""From a source's graph to the plan of one artifact."""

from __future__ import annotations

import importlib

from poolbuild.compiler.images import TO_LAST, with_real_images
from poolbuild.compiler.labels import check_classifier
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
    options = TARGETS[target].used_options(options)
    notes: list[str] = []
    # By a port's source name: the transpose from the artifact's layout back to the source's.
    inputs_turned: dict[str, Order] = {}
    outputs_turned: dict[str, Order] = {}
    if "labels" in TARGETS[target].holds:
        check_classifier(graph, target, notes)
    if TARGETS[target].has_image_ports:
        graph, turned_images = with_real_images(graph, target)
        inputs_turned = dict.fromkeys(turned_images, TO_LAST)
    if options.layout == "nhwc":
        graph, turned = with_nhwc_ports(graph, notes)
        inputs_turned = {port.name: turned[port] for port in graph.inputs if port in turned}
        outputs_turned = {port.name: turned[port] for port in graph.outputs if port in turned}

    new = dict(options.rename)
    sides = [
        [p._replace(name=new.get(p.name, p.name)) for p in s] for s in (graph.inputs, graph.outputs)
    ]
    plan = writer.plan(lower(Graph(*sides), writer.capabilities), options)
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
