"""The `sagemaker-runtime` command. It starts `train` as a process, with files in and out."""
