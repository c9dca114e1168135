#!/usr/bin/env bash
python code/train.py \
	--model_name_or_path="openai/whisper-tiny" \
	--language="english" \
	--max_steps="8" \
	--per_device_train_batch_size="2" \
	--learning_rate="5e-5" \
	--logging_steps="1" \
	--save_strategy="no" \
	--report_to="none" \
	--seed="0" \
	--freeze_encoder \
	--disable_tqdm
