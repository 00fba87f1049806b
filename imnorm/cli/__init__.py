"""The `imnorm` command: parse, call the API, print."""

from imnorm.cli.process import main

__all__ = ["main"]
