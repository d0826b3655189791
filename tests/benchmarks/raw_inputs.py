"""Time and memory of markets on text and images: python tests/benchmarks/raw_inputs.py

The times are CPU times. A model's own time is that of its `fit` and `predict`, or of its forward passes and
optimizer steps, so the overhead includes the adapters.
"""

import time
import tracemalloc
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from torch import nn

import compete_env as ce

model_seconds = 0.0
call_depth = 0


@contextmanager
def count_model_time():
    global model_seconds, call_depth
    call_depth += 1
    start = time.process_time()
    try:
        yield
    finally:
        call_depth -= 1
        model_seconds += 0 if call_depth else time.process_time() - start


class TimedPipeline(Pipeline):
    fit = count_model_time()(Pipeline.fit)

    @count_model_time()
    def predict(self, X):
        return super().predict(X)


class TimedAdam(torch.optim.Adam):
    @count_model_time()
    def step(self, closure):
        return super().step(closure)


class TimedNetwork(nn.Sequential):
    def __init__(self):
        convolutions = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU()
        super().__init__(*convolutions, nn.MaxPool2d(2), nn.Flatten(), nn.Linear(800, 10))

    @count_model_time()
    def forward(self, images):
        return super().forward(images / 255)


def create_texts(rng, row_count):
    labels = rng.integers(4, size=row_count)
    words = rng.zipf(1.3, (row_count, 30)) % 2000 + 500 * labels[:, None]
    return [" ".join(f"w{word}" for word in row) for row in words.tolist()], labels


def measure_seconds(data, agents, **rules):
    start = time.process_time()
    ce.compete(data, agents, seed=0, **rules)
    return time.process_time() - start


def report_overhead(name, data, agent, rounds):
    global model_seconds
    measure_seconds(data, [agent] * 2, rounds=5)
    model_seconds = 0.0
    seconds = measure_seconds(data, [agent] * 2, rounds=rounds)
    print(f"{name}: the market adds {seconds / model_seconds - 1:.1%} to {model_seconds:.2f} s (target 10%)")


def report_transformed_ratio(rng, agent, width):
    """Compare a learner behind a transform that only looks its features up with the plain learner."""
    labels = rng.integers(10, size=10_000)
    features = (rng.normal(size=(10, width))[labels] + rng.normal(size=(len(labels), width))).astype("f")
    targets = features[:, 0] + labels if isinstance(agent, ce.OLS) else labels
    data = ce.Dataset(list(map(str, range(len(labels)))), targets)

    def look_up_features(texts):
        return features[list(map(int, texts))]

    table = data.transform_inputs(look_up_features)
    times = []
    for _ in range(6):
        transformed = ce.TransformedAgent(agent, partial(look_up_features))  # a new object has a new cache
        runs = (data, transformed), (data, transformed), (table, agent)
        times.append([measure_seconds(rows, [template] * 4) for rows, template in runs])
    first, later, plain = np.min(times, axis=0)
    print(
        f"{type(agent).__name__} on {width} features: {later / plain:.2f} times the {1000 * plain:.1f} ms "
        f"without a transform (target 1.2), and {first / plain:.2f} times in the run that fills the cache"
    )


def report_memory(name, X, y, input_bytes, agent):
    """Print the memory that a data set and a finished market hold, as multiples of `input_bytes`."""
    ce.compete(ce.Dataset(X[:500], y[:500]), [agent], rounds=10)
    tracemalloc.start()
    data = ce.Dataset(X, y)
    data_bytes = tracemalloc.get_traced_memory()[0]
    peaks = []
    for seat_count in (2, 16):
        tracemalloc.reset_peak()
        ce.compete(data, [agent] * seat_count, rounds=100, seed=0)
        peaks.append(
            f"{(tracemalloc.get_traced_memory()[1] - data_bytes) / input_bytes:.2f} with {seat_count}"
        )
    tracemalloc.stop()
    print(f"{name}: the data set adds {data_bytes / input_bytes:.2f} of the caller's bytes")
    print(f"{name}: a market's peak adds {' and '.join(peaks)} seats")


if __name__ == "__main__":
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    texts, labels = create_texts(rng, 100_000)
    images = rng.integers(256, size=(60_000, 1, 28, 28), dtype=np.uint8)
    digits = rng.integers(10, size=len(images))
    pipeline = TimedPipeline([("tfidf", TfidfVectorizer()), ("head", LogisticRegression())])
    report_overhead("TF-IDF pipeline", ce.Dataset(texts, labels), pipeline, 1000)
    report_overhead("CNN", ce.Dataset(images, digits), ce.TorchAgent(TimedNetwork, optimizer=TimedAdam), 300)
    for agent, width in [(ce.KNN(5), 384), (ce.KNN(5), 64), (ce.OLS(), 64), (ce.Logistic(), 64)]:
        report_transformed_ratio(rng, agent, width)
    report_memory("60,000 images", images, digits, images.nbytes, ce.TorchAgent(epochs=1))
    report_memory(
        "100,000 texts", texts, labels, sum(map(len, texts)), ce.SklearnAgent(pipeline, refit_every=50)
    )
