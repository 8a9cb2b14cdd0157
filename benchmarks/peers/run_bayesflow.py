"""BayesFlow on JAX: its basic workflow as it comes, and a tuned coupling flow on rows that are already transformed."""

import logging
import os
import time

os.environ.update(KERAS_BACKEND="jax", TQDM_DISABLE="1")

import bayesflow
import keras
import numpy as np

from benchmarks.peers.exchange import serve, warm_seconds

SPARE = 3  # times the draws wanted, since some fall outside the prior


def defaults(rows: str, draws: int, epochs: int | None = None) -> dict:
    """Its flow leaks out of the prior. Those draws are dropped, as sbi drops them, which can only help it."""
    data = dict(np.load(rows))
    started = time.process_time()
    workflow = bayesflow.BasicWorkflow(inference_variables=["theta"], inference_conditions=["moments"])
    cap = {"epochs": epochs} if epochs else {}
    workflow.fit_offline({"theta": data["theta"], "moments": data["moments"]}, verbose=0, **cap)
    seconds = time.process_time() - started
    kept = []
    for observation in data["observations"]:
        theta = workflow.sample(num_samples=SPARE * draws, conditions={"moments": observation[None]})["theta"][0]
        kept.append(theta[((data["low"] <= theta) & (theta <= data["high"])).all(axis=1)][:draws])
    return {"seconds": seconds, "draws": kept}


def tuned(rows: str, epochs: int, batch: int, rate: float, depth: int, width: int, series: int, draws: int) -> dict:
    """It compiles anew for every network, so `seconds` starts after the first step."""
    data = dict(np.load(rows))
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
    clock = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_, **__: marks.append(time.process_time()))
    dataset = bayesflow.OfflineDataset(columns, batch, adapter=None)
    approximator.fit(dataset=dataset, epochs=epochs, verbose=0, callbacks=[clock], workers=1)
    finished = time.process_time()

    test = {"inference_variables": data["test_scores"], "inference_conditions": data["test_features"]}
    queries = {"inference_conditions": data["test_features"][:series]}
    return {
        "seconds": finished - marks[0],
        "since_start": finished,
        "log_densities": np.asarray(approximator.log_prob(test)),
        "sampling": series and warm_seconds(lambda: approximator.sample(num_samples=draws, conditions=queries)),
    }


def answer(work: str, **job: object) -> dict:
    keras.utils.set_random_seed(0)
    return {"defaults": defaults, "tuned": tuned}[work](**job)


if __name__ == "__main__":
    logging.disable(logging.INFO)
    serve(answer)
