name: whisper
entry_point: code/train.py
params_from: run.sh
env_file: hub.env
channels:
  train: data
metrics:
  loss: "'loss': '?([-+.e0-9]+)"
