"""Small generated text data, and an encoder that records the rows that it sees."""

import zlib

import numpy as np

import compete_env as ce

WORDS = (["goal", "team", "match", "coach"], ["vote", "law", "party", "tax"])


def create_texts(row_count, seed=0):
    """Return distinct texts, and labels that their words determine."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=row_count)
    texts = [f"{' '.join(rng.choice(WORDS[label], 3))} n{seed}x{i}" for i, label in enumerate(labels)]
    return texts, labels


def create_text_data(row_count=200, seed=0, **options):
    return ce.Dataset(*create_texts(row_count, seed), **options)


def count_words(texts):
    """Return word counts in 16 hashed columns."""
    features = np.zeros((len(texts), 16))
    for row, text in zip(features, texts):
        for word in text.split():
            row[zlib.crc32(word.encode()) % 16] += 1
    return features


class Encoder:
    def __init__(self):
        self.batches = []

    @property
    def rows(self):
        return [text for batch in self.batches for text in batch]

    def encode(self, texts):
        self.batches.append(texts)
        return count_words(texts)

    def __deepcopy__(self, memo):
        raise AssertionError("the encoder was copied")
