"""Reads a WAV file as Whisper wants it."""

import wave

import numpy as np

RATE = 16_000


def read(path):
    with wave.open(str(path)) as file:
        if file.getsampwidth() != 2:
            raise ValueError(f"{path} must have 16-bit samples")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        samples = frames.reshape(-1, file.getnchannels()).mean(axis=1) / 32768
        length = round(len(samples) * RATE / file.getframerate())
    # Cutting the spectrum resamples without aliasing.
    return (np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)).astype("float32")
