"""What a build leaves in a project: the output folder, its ledger and its manifests."""
