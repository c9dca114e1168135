"""Makes `import sagemaker_training` find our implementation, even beside the real toolkit.

A .pth file imports this in every interpreter, so it stays tiny. No file of the toolkit is
overwritten, and so either package can be installed or removed at any time.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class _Redirect:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "sagemaker_training" or os.environ.get("SAGEMAKER_RUNTIME_COMPAT") == "0":
            return None
        from importlib.machinery import PathFinder

        compat = os.path.join(os.path.dirname(__file__), "sagemaker_runtime", "compat")
        return PathFinder.find_spec(name, [compat])


sys.meta_path.insert(0, _Redirect)
