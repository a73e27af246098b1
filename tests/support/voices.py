"""Inputs for the published speech synthesisers, and comparing what they say."""

import numpy as np

PIPER_SIZES = {"batch_size": 1, "phonemes": "1..512"}
KOKORO_SIZES = {"sequence_length": "3..512"}
# "Hello world.", in each model's own phonemes.
_PIPER_WORDS = (20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17, 10)
_KOKORO_WORDS = (50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4)
_FRAME, _HOP = 1024, 256


def piper_feeds(phonemes, noise=0.0):
    """Piper takes a start, the phonemes with a blank after each, and an end."""
    spoken = np.stack([np.resize(_PIPER_WORDS, phonemes), np.zeros(phonemes, int)], 1)
    ids = np.array([[1, 0, *spoken.ravel(), 2]])
    scales = np.array([noise, 1, noise], "f")
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def kokoro_feeds(phonemes, seed=2):
    style = np.random.default_rng(seed).standard_normal((1, 256)).astype("f") / 10
    ids = np.array([[0, *np.resize(_KOKORO_WORDS, phonemes), 0]])
    return {"input_ids": ids, "style": style, "speed": np.ones(1, "f")}


def decibels_apart(actual, expected):
    """The mean distance of their spectrograms, down to 80 dB below the loudest bin."""
    assert actual.shape == expected.shape

    def spectra(wave):
        frames = np.lib.stride_tricks.sliding_window_view(wave.ravel(), _FRAME)[::_HOP]
        return np.abs(np.fft.rfft(frames * np.hanning(_FRAME)))

    ours, theirs = spectra(actual), spectra(expected)
    floor = theirs.max() * 1e-4
    return float(np.abs(20 * np.log10((ours + floor) / (theirs + floor))).mean())
