"""The public functions, the recipes made of them, and fitted models."""
