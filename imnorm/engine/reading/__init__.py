"""Turn sources into batches, within a memory allowance."""
