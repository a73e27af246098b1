"""Caffe: the graph from a prototxt, the weights from a caffemodel."""
