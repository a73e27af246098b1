"""All that a build leaves in a project: the output folder, its ledger, manifests and the lock."""
