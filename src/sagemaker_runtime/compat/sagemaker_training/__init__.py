"""The API of AWS's `sagemaker-training`, implemented by sagemaker-runtime."""

import importlib
import importlib.util
from types import ModuleType

from sagemaker_runtime import compat as _compat

if __name__ != "sagemaker_training" and __name__ != _compat.toolkit_name():
    raise ImportError(
        "import this package as `sagemaker_training`, or its classes would exist twice"
    )


def __getattr__(name: str) -> ModuleType:
    if name.startswith("_") or importlib.util.find_spec(f"{__name__}.{name}") is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
