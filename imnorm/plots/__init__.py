"""Pictures for people. Only `canvas`, `sheet` and `portrait` import matplotlib."""
