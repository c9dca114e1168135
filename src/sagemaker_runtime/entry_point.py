"""Another name for `sagemaker_training.entry_point`."""

from typing import TYPE_CHECKING

from sagemaker_runtime import compat

if TYPE_CHECKING:
    from sagemaker_runtime.compat.sagemaker_training.entry_point import *  # noqa: F403

compat.alias(__name__)
