"""Another name for `sagemaker_training.environment`."""

from typing import TYPE_CHECKING

from sagemaker_runtime import compat

if TYPE_CHECKING:
    from sagemaker_runtime.compat.sagemaker_training.environment import *  # noqa: F403

compat.alias(__name__)
