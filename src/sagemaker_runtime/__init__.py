"""The `train` command of a SageMaker training container. docs/api.md names what is public."""

__version__ = "0.1.0"
