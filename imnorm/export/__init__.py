"""Fitted recipes in the forms that other programs run."""
