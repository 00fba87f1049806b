"""The usual kind of JPEG, with libjpeg's very pixels and bytes. Any other, and any flaw, is declined."""
