"""One remedy for each failure that users meet often."""

from __future__ import annotations

import re

OUT_OF_MEMORY = (
    "Use a smaller batch or fewer data loader workers, or choose an instance with more memory."
)

_HINTS = {
    r"To append to your config use": (
        "Hydra's config has no such key. Start the hyperparameter's name with + to add it."
    ),
    r"unrecognized arguments|no such option|Could not consume arg|Unknown command line flag"
    r"|Error parsing override|LexerNoViableAlt": (
        "Hyperparameters are passed as `--key value`. For store_true flags, lists or Hydra, set "
        "sagemaker_runtime_args to flags, equals or hydra. Or remove the hyperparameter."
    ),
    r"ModuleNotFoundError|No module named": (
        "Add the package to requirements.txt beside the script, or name another file in "
        "sagemaker_runtime_requirements."
    ),
    r"CUDA out of memory|CUDA error: out of memory|CUDA_ERROR_OUT_OF_MEMORY|OOM when allocating": (
        "The GPU's memory is full. Use a smaller batch size, mixed precision or gradient "
        "checkpointing, or choose an instance with larger GPUs."
    ),
    r"shared memory|/dev/shm": (
        "/dev/shm may be full. Use fewer data loader workers, or give the container more of it."
    ),
    r"No space left on device|Disk quota exceeded": (
        "The disk is full. Keep fewer checkpoints, or raise the job's volume size (VolumeSizeInGB)."
    ),
    r"terminate called without an active exception": (
        "A native thread may have been running as Python exited. With torch.distributed, call "
        "destroy_process_group() before the script ends."
    ),
    r"\bMemoryError|Cannot allocate memory": OUT_OF_MEMORY,
    r"(?m)\\r'?: (command )?not found|^: (command )?not found|\^M": (
        "A script has Windows line endings. Save it with LF line endings."
    ),
    r"No matching distribution found|No solution found when resolving": (
        "Check the name and the version, and that the job can reach a package index."
    ),
}


def for_text(*texts: str) -> str | None:
    """The hint for the first of the texts that calls for one."""
    for text in texts:
        for pattern, hint in _HINTS.items():
            if re.search(pattern, text, re.IGNORECASE):
                return hint
    return None
