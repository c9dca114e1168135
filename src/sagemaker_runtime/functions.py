"""Another name for `sagemaker_training.functions`."""

from typing import TYPE_CHECKING

from sagemaker_runtime import compat

if TYPE_CHECKING:
    from sagemaker_runtime.compat.sagemaker_training.functions import *  # noqa: F403

compat.alias(__name__)
