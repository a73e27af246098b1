"""The cases that a back end gets wrong in half precision, each with the limit that it is beyond.

`docs/half-precision.md` states these limits.
"""

_RANGE = "an input is beyond 65,504, and nothing in the model shows that it can be"
_NAN = "the GPU's ReLU makes a number of NaN"
_FLOOR = "the GPU's max pool gives no less than -10,000, and no mask shows that it should"
_DIGITS = "its result is less than the rounding of its terms"
_PORT = "one element of its float16 output is off by two units in the last place"
_SUMS = "on Linux, Core AI's runtime rounds a product's sum to half precision after each term"
_SIGMOID = "MNN's sigmoid is off by 3e-3"

_EVERYWHERE = {
    "edges/activations_at_extremes": _RANGE,
    "edges/almost_a_gelu": _DIGITS,
    "edges/clips_at_extremes": _RANGE,
    "edges/masked_rows": _RANGE,
    "edges/pairs_of_extremes": _RANGE,
}
_ON_THE_GPU = {
    "edges/activations_at_extremes": _NAN,
    "edges/clips_at_extremes": _NAN,
    "edges/infinities_that_a_layer_makes": _FLOOR,
    "edges/masked_rows": _FLOOR,
}
BEYOND = {
    "mlpackage-fp16": _EVERYWHERE,
    "aimodel-fp16": _EVERYWHERE
    | {
        "edges/attention_over_many_equal_keys": _SUMS,
        "edges/large_scores_of_a_few_classes": _DIGITS,
    },
    "tflite-gpu": _EVERYWHERE | _ON_THE_GPU,
    "tflite-gpu-fp32": _ON_THE_GPU
    | {"official/test_attention_4d_gqa_with_past_and_present_fp16": _PORT},
    "mnn-arm-low": _EVERYWHERE
    | {
        "edges/infinities_that_a_layer_makes": _DIGITS,
        "edges/infinities_that_kernels_clip": _RANGE,
        "edges/large_scores_of_a_few_classes": _DIGITS,
        "examples/onnx/classifier": _DIGITS,
        "official/test_gru_bidirectional": _SIGMOID,
        "official/test_gru_with_initial_bias": _SIGMOID,
    },
}
