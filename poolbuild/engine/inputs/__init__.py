"""What a build starts from: the digests of files, snapshots of models, and keys."""
