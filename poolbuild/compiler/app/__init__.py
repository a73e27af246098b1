"""The settings that fit a model's ports to an app: images, labels, layout and names."""
