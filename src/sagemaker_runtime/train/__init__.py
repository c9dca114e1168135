"""The `train` command: the pipeline that joins the other parts."""
