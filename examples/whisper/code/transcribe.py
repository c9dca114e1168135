"""`python transcribe.py MODEL_FOLDER FILE.wav...` prints what the saved model hears."""

import sys

import audio
from transformers import WhisperForConditionalGeneration, WhisperProcessor


def main(folder, *recordings):
    processor = WhisperProcessor.from_pretrained(folder)
    model = WhisperForConditionalGeneration.from_pretrained(folder)
    for path in recordings:
        heard = processor(audio.read(path), sampling_rate=audio.RATE, return_tensors="pt")
        tokens = model.generate(heard.input_features, max_new_tokens=40)
        print(processor.batch_decode(tokens, skip_special_tokens=True)[0].strip())


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
