from .optimizer import Adam, Optimizer  # noqa: F401
