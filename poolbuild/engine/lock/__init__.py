"""poolbuild.lock: what the build is expected to make, and how a build differs from that."""
