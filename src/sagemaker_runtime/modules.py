"""Another name for `sagemaker_training.modules`."""

from typing import TYPE_CHECKING

from sagemaker_runtime import compat

if TYPE_CHECKING:
    from sagemaker_runtime.compat.sagemaker_training.modules import *  # noqa: F403

compat.alias(__name__)
