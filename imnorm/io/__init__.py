"""Sources, codecs, array files and sinks."""
