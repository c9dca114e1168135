"""Another name for `sagemaker_training.trainer`."""

from typing import TYPE_CHECKING

from sagemaker_runtime import compat

if TYPE_CHECKING:
    from sagemaker_runtime.compat.sagemaker_training.trainer import *  # noqa: F403

compat.alias(__name__)
