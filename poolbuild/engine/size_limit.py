"""The setting `max-size`. It is no part of a key, so a cached artifact is held to it too."""

from __future__ import annotations

import json

from poolbuild.engine.byte_sizes import byte_size
from poolbuild.engine.outputs.ledger import Product
from poolbuild.errors import ModelError
from poolbuild.jobs import Made
from poolbuild.project.model import Model

_LAYERS_SHOWN = 5


def exceeds_limit(model: Model, target: str, product: Product) -> bool:
    limit = model.settings.for_target(target).max_size
    artifacts = json.loads(product["details"])["artifacts"] if limit else ()
    return any(each["bytes"] > limit for each in artifacts if "pool" not in each)


def size_error(model: Model, target: str, made: Made) -> ModelError | None:
    limit, size = model.settings.for_target(target).max_size, sum(x.size for x in made.files)
    if limit is None or size <= limit:
        return None
    lines = [
        f"its {target} is {byte_size(size)}, which is {byte_size(size - limit)} over the "
        f"max-size of {byte_size(limit)}"
    ]
    if largest := list(made.contents["weights"]["largest"].items())[:_LAYERS_SHOWN]:
        layers = (f"{name!r} {byte_size(count)}" for name, count in largest)
        lines.append(f"its largest layers are {', '.join(layers)}")
    remedy = f"choose a lower precision than {made.precision}, shrink the model, or raise max-size"
    return ModelError("\n".join(lines), remedy)
