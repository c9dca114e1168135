from support.sweeps import control  # noqa: F401
