"""The meanings of layers that both ONNX and TFLite have, whatever their spelling."""
