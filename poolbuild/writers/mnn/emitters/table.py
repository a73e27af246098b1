"""The table that the other modules here fill."""

from poolbuild.writers.mnn.builder import MnnBuilder
from poolbuild.writers.op_table import OpTable

OPS: OpTable[MnnBuilder] = OpTable()
