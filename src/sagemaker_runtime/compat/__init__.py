"""The toolkit's Python API, as thin adapters over the core."""

import importlib
import importlib.util
import os
import sys


def toolkit_name() -> str:
    """The one name that our adapters go by, so that none of their classes exists twice."""
    import _sagemaker_runtime_redirect  # noqa: F401  (No .pth file may have run.)

    spec = importlib.util.find_spec("sagemaker_training")
    here = os.path.realpath(os.path.dirname(__file__))
    is_ours = spec and spec.origin and os.path.realpath(spec.origin).startswith(here)
    return "sagemaker_training" if is_ours else f"{__name__}.sagemaker_training"


def alias(name: str) -> None:
    """Make the module `sagemaker_runtime.X`, which is being imported, the adapter `X` itself."""
    sys.modules[name] = importlib.import_module(f"{toolkit_name()}.{name.rpartition('.')[2]}")
