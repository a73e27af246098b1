"""What LiteRT's GPU accelerator gets of a file. These work on finished subgraphs.

cpu_first.py    moves the steps that it leaves at the inputs ahead of all others
cpu_steps.py    keeps it from the steps that need fp32, and from the bodies of loops
late_shapes.py  keeps it from refusing a file in which a shape is known only as it runs
support.py      says which operators it declines
forecast.py     says from that which layers leave it
"""

from poolbuild.writers.tflite.subgraph import op_names

# The ops that a delegate is worth having for.
HEAVY = op_names(
    "AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D SOFTMAX "
    "TRANSPOSE_CONV"
)

LEADS_TO_THE_CPU = "it leads to a step that the CPU runs"
LOOP = "it is in a loop, and a GPU would be called at every turn"
EMPTY = "a tensor here can be empty, on which the GPU fails"
LATE_SHAPE = "a shape here is known only as the model runs"
# For these causes alone, the GPU would be slower and not wrong.
FOR_SPEED = (LATE_SHAPE, LEADS_TO_THE_CPU, LOOP)
