"""The faults of onnxruntime and OpenCV."""

from poolbuild.passes.base import plain
from poolbuild.passes.lower.faults import Fault, Pools, Step, Within
from poolbuild.writers.onnx.emitters import arithmetic, elementwise, indices, layers, movement
from poolbuild.writers.onnx.faults import unsigned_levels

_ORT = "onnxruntime 1.32"
_CV = "OpenCV 4.14"

FAULTS = (
    Fault(
        _ORT,
        "On x86 without VNNI, a product of uint8 data and int8 weights is clipped",
        "Weights that end at ±64 or, if they are the source's, that are uint8",
        "gpu/fully_connected",
        [
            Within(unsigned_levels.highest_level),
            Step("making levels unsigned", plain(unsigned_levels.with_unsigned_levels)),
        ],
        "int8-dynamic",
    ),
    Fault(
        _ORT,
        "A global max pool gives the lowest float for -inf",
        "A reduction",
        "edges/infinities_that_kernels_clip",
        [Within(arithmetic.is_global)],
    ),
    Fault(
        _CV,
        "`count_include_pad` is ignored: padding counts only if PyTorch wrote the file",
        "A `Pad`, then the average. onnxruntime merges the two again, exactly.",
        "edges/pools_that_formats_say_differently",
        [Pools({"counts_padding": False})],
    ),
    Fault(
        _CV,
        "A pool's `dilations` are ignored",
        "Strided slices, combined",
        "edges/pools_that_formats_say_differently",
        [Pools({"dilation": False})],
    ),
    Fault(
        _CV,
        "A 1-D pool or convolution takes its begin pad for both",
        "A `Pad` first, where the two differ",
        "onnx_pooling/onnx001",
        [Pools({"uneven_1d_pads": False})],
    ),
    Fault(
        _CV,
        "A gate from `HardSigmoid` is taken for a hard swish, if `beta` is spelt out",
        "No `beta` where it has its default",
        "ops/activations",
        [Within(arithmetic.hard_sigmoid)],
    ),
    Fault(
        _CV,
        "`ConvTranspose` with unequal pads is refused, and a dilated one has the wrong size",
        "`output_padding` or a crop; a kernel with its zeros written out",
        "ops/transposed_convolutions",
        [Within(layers.has_equal_pads)],
    ),
    Fault(
        _CV,
        "A slice that runs backwards is wrong",
        "A gather",
        "ops/movement",
        [Within(movement.is_native_slice)],
    ),
    Fault(
        _CV,
        "A max's index counts within its plane, which misplaces unpooling",
        "The index's remainder by the plane's size, plus the plane's start where that is needed",
        "opencv/indices",
        [Within(indices.max_with_indices)],
    ),
    Fault(
        _CV,
        "A cast does nothing",
        "Rounding toward zero, or a comparison with 0",
        "opencv/a_cast_to_integers",
        [Within(elementwise.toward_zero)],
    ),
    Fault(
        _CV,
        "An integer quotient keeps its fraction",
        "The fraction subtracted",
        "opencv/an_integer_quotient",
        [Within(elementwise.integer_div)],
    ),
    Fault(
        _CV,
        "An integer pad value other than 0 is misread",
        "The value subtracted, a pad of zeros, and the value added",
        "opencv/a_pad_of_integers",
        [Within(movement.pad)],
    ),
    Fault(
        _CV,
        "A computed vector is sometimes a column, which spoils arithmetic, tiles and gathers",
        "The step on a row",
        "opencv/a_vector_and_a_matrix",
        [Within(elementwise.as_row)],
    ),
    Fault(
        _CV,
        "A reduction over three axes or more reads the wrong cells",
        "Two axes at a time",
        "opencv/a_max_of_four_axes",
        [Within(arithmetic.reduce)],
    ),
    Fault(
        _CV,
        "Constant matrices on the right of a product are broadcast wrongly",
        "The transposed product",
        "opencv/broadcast_matrices",
        [Within(layers.last_axes_swapped)],
    ),
    Fault(
        _CV,
        "An input that is joined only to constants is lost",
        "An `Identity` between",
        "opencv/an_input_joined_to_a_constant",
        [Within(movement.concat)],
    ),
    Fault(
        _CV,
        "`log(exp(x) + y)` is taken for a softplus",
        "An `Identity` between",
        "opencv/no_softplus",
        [Within(arithmetic.log)],
    ),
)
