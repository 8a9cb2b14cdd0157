"""BayesFlow's coupling flow on JAX, given rows that are already transformed."""

import logging
import os
import time

os.environ.update(KERAS_BACKEND="jax", TQDM_DISABLE="1")

import bayesflow
import jax
import keras
import numpy as np

from benchmarks.peers.exchange import serve


def train(rows: str, epochs: int, batch: int, rate: float, depth: int, width: int, series: int, draws: int) -> dict:
    """`seconds` includes compiling the training step. Sampling is timed on a second call, when it is warm."""
    keras.utils.set_random_seed(0)
    jax.clear_caches()
    data = dict(np.load(rows))
    started = time.perf_counter()
    subnet = {"widths": (width, width), "dropout": None, "activation": "silu"}
    flow = bayesflow.networks.CouplingFlow(depth=depth, subnet_kwargs=subnet)
    approximator = bayesflow.ContinuousApproximator(
        inference_network=flow, adapter=bayesflow.Adapter(), standardize=None
    )
    steps = epochs * (len(data["scores"]) // batch)
    schedule = keras.optimizers.schedules.CosineDecay(
        0.0, steps - steps // 10, warmup_target=rate, warmup_steps=steps // 10
    )
    approximator.compile(keras.optimizers.AdamW(schedule, weight_decay=0.02, beta_2=0.99, global_clipnorm=2.0))
    whole = len(data["scores"]) // batch * batch  # a short last batch would be compiled again
    columns = {"inference_variables": data["scores"][:whole], "inference_conditions": data["features"][:whole]}
    marks = []
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: marks.append(time.perf_counter()))
    dataset = bayesflow.OfflineDataset(columns, batch, adapter=None)
    approximator.fit(dataset=dataset, epochs=epochs, verbose=0, callbacks=[clock], workers=1)
    seconds = time.perf_counter() - started

    test = {"inference_variables": data["test_scores"], "inference_conditions": data["test_features"]}
    answer = {
        "seconds": seconds,
        "compiling": marks[0] - started,
        "log_densities": np.asarray(approximator.log_prob(test)),
    }
    for _ in range(2 if series else 0):
        started = time.perf_counter()
        approximator.sample(num_samples=draws, conditions={"inference_conditions": data["test_features"][:series]})
        answer["sampling"] = time.perf_counter() - started
    return answer


if __name__ == "__main__":
    logging.disable(logging.INFO)
    serve(train)
