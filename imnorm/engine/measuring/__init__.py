"""Passes that describe or test a dataset and write nothing."""
