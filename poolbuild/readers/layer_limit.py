"""The limit on a model's layers. Readers count them first, as parsing that many takes seconds."""

from poolbuild import limits
from poolbuild.errors import ModelError


def check_layer_count(count: int) -> None:
    if count > limits.LAYERS:
        raise ModelError(
            f"the model is beyond the limit of {limits.LAYERS:,} layers", "split the model"
        )
