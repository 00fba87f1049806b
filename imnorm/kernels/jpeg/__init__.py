"""A decoder for the usual kind of JPEG, with libjpeg's very pixels. It declines any other, and any flaw."""
