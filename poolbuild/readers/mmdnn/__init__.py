"""MMdnn's intermediate representation: a channels-last graph, with weights in a .npy."""
