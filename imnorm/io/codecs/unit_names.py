"""Units of length and time: OME-Zarr gives their names, OME-XML their symbols, and ImageJ what was typed."""

# The symbol comes first.
_SPELLINGS = {
    "angstrom": "Å",
    "nanometer": "nm",
    "micrometer": "µm μm um micron microns",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "kilometer": "km",
    "inch": "in",
    "nanosecond": "ns",
    "microsecond": "µs μs us",
    "millisecond": "ms msec",
    "second": "s sec",
    "minute": "min",
    "hour": "h hr",
    "day": "d",
}
_NAMES = {short: name for name, spellings in _SPELLINGS.items() for short in spellings.split()}


def name_of(unit: str) -> str:
    """One that is not known stays as it is."""
    return _NAMES.get(unit, unit)


def symbol_of(unit: str) -> str:
    name = name_of(unit)
    return _SPELLINGS[name].split()[0] if name in _SPELLINGS else unit
