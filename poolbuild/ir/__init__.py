"""The graph, its ops and pooling geometry. Knows no file format."""
