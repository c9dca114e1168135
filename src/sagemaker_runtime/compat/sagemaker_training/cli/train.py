"""What the toolkit's own `train` script calls, if it was installed after ours."""

from sagemaker_runtime.train.cli import main

__all__ = ["main"]

if __name__ == "__main__":
    main()
