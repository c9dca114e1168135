"""Fine-tunes Whisper on the N.wav and N.txt files of the `train` channel."""

import os
from dataclasses import dataclass
from pathlib import Path

import audio
import torch
from transformers import (
    HfArgumentParser,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    WhisperForConditionalGeneration,
    WhisperProcessor,
    set_seed,
)

IGNORED_BY_THE_LOSS = -100


@dataclass
class ModelArguments:
    model_name_or_path: str
    language: str = "english"
    freeze_encoder: bool = False


def load_examples(folder, processor):
    return [
        {
            "input_features": processor.feature_extractor(
                audio.read(path), sampling_rate=audio.RATE, return_tensors="pt"
            ).input_features[0],
            # The model puts the start token back by itself.
            "labels": processor.tokenizer(path.with_suffix(".txt").read_text()).input_ids[1:],
        }
        for path in sorted(folder.glob("*.wav"))
    ]


def collate(examples):
    labels = [torch.tensor(example["labels"]) for example in examples]
    return {
        "input_features": torch.stack([example["input_features"] for example in examples]),
        "labels": torch.nn.utils.rnn.pad_sequence(
            labels, batch_first=True, padding_value=IGNORED_BY_THE_LOSS
        ),
    }


def main():
    parser = HfArgumentParser((ModelArguments, Seq2SeqTrainingArguments))
    parser.set_defaults(output_dir=os.environ["SM_OUTPUT_DATA_DIR"])
    chosen, training = parser.parse_args_into_dataclasses()
    set_seed(training.seed)

    # The hub's client finds HF_TOKEN in the environment.
    print("HF_TOKEN is", "set" if os.environ.get("HF_TOKEN") else "not set: public models only")
    processor = WhisperProcessor.from_pretrained(chosen.model_name_or_path)
    processor.tokenizer.set_prefix_tokens(language=chosen.language, task="transcribe")
    model = WhisperForConditionalGeneration.from_pretrained(chosen.model_name_or_path)
    model.generation_config.update(
        language=chosen.language, task="transcribe", forced_decoder_ids=None
    )
    if chosen.freeze_encoder:
        model.freeze_encoder()

    trainer = Seq2SeqTrainer(
        model=model,
        args=training,
        train_dataset=load_examples(Path(os.environ["SM_CHANNEL_TRAIN"]), processor),
        data_collator=collate,
        processing_class=processor,
    )
    trainer.train()
    trainer.save_model(os.environ["SM_MODEL_DIR"])


if __name__ == "__main__":
    main()
