"""Turn results into files: a mirrored folder, a stack or a single file."""
