"""One module a peer, whose `STEPS` maps a step's name to that peer's version."""
