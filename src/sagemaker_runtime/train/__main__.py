from sagemaker_runtime.train.cli import main

main()
