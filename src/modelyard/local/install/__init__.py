"""Finding engine binaries, and installing them: from a release, from conda-forge or from source."""
