from sagemaker_runtime.host.cli import main

main()
