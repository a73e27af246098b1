"""How bytes are laid out: text, protobuf, flatbuffers, MLIR, and the schemas built on them."""
