"""Learning summaries in one pass over simulated paths, of which only the held-out ones are kept for a while.

Three kinds are tried: a few general statistics as they are, a compression of them all, and the mode of a likelihood
that is learnt step by step. Held-out paths then decide which to keep.

On the paths that a network has trained on, it gives the parameters too well, and a posterior that is trained on those
is too sure. With many paths that is slight. With few, the networks train on half, and a posterior on the other half.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from sbi_abm.errors import InputError
from sbi_abm.kernels import seeding
from sbi_abm.models.priors import Integer, Prior, Uniform
from sbi_abm.moments.pipeline import Moments
from sbi_abm.moments.scaling import Scaling
from sbi_abm.networks.next_step.learnt import Groups, NextStep, exploded, spaced_steps
from sbi_abm.networks.next_step.past import Past
from sbi_abm.networks.summaries.choice import choose, pick_statistics
from sbi_abm.networks.summaries.compression import Rows, train_compressor
from sbi_abm.networks.summaries.measure import Summaries, features_of, in_logs, is_finite
from sbi_abm.networks.summaries.scoring import posterior_modes

FEWEST_ROWS = 100
STEPPED_ROWS = 60_000  # paths that lend steps to the likelihood
MOST_STEPS = 5_000_000  # from all of them
MOST_VALUES = 400_000_000
STEPS_SEEN = 10_000_000
MOST_EPOCHS = 12
JUDGING_ROWS = 1500
JUDGING_STEPS = 4_000_000  # in all of them
MOST_ROUNDS = 4
FEW_ROWS = 30_000
PICKING_ROWS = 5000
GROWING_MOVES = 0.05  # the correlation of a positive level with the size of its moves, above which it is read in logs


@dataclass(frozen=True, eq=False)
class Piece:
    """Some simulations: theta, its normal scores, paths (n, series, longest), and the length of each."""

    theta: np.ndarray
    scores: np.ndarray
    paths: np.ndarray
    lengths: np.ndarray

    def finite(self) -> "Piece":
        return self.take(is_finite(self.paths, self.lengths))

    def take(self, rows: np.ndarray | slice) -> "Piece":
        return Piece(self.theta[rows], self.scores[rows], self.paths[rows], self.lengths[rows])


def learn_summaries(
    prior: Prior, statistics: Moments, pieces: Iterable[Piece], rows: int, held_out: int, seed: int
) -> Summaries:
    """Learns summaries of a task's series.

    Args:
        prior: Of the free parameters.
        statistics: The general statistics to start from, with the task's inputs.
        pieces: The simulations, drawn from the prior.
        rows: How many there are in all.
        held_out: How many of the first that did not fail only validate, as they later do for a posterior.
        seed: Fixes the result.
    """
    pieces = (piece for piece in map(Piece.finite, pieces) if len(piece.lengths))
    first = next(pieces, None)
    if first is None:
        raise InputError("Every simulation failed, so no summaries can be learnt. Narrow the prior.")
    levels = [kind == "levels" for kind in statistics.kinds.values()]
    inputs = np.empty((0, 1 << 24)) if statistics.inputs is None else statistics.inputs.to_numpy(float).T
    typical = first.paths[:, :, : first.lengths.min()]
    logged = _grow_with_their_level(typical) & levels
    past = Past.fit(in_logs(typical, logged), levels, inputs[:, : typical.shape[2]])
    next_step = NextStep.untrained(prior, past, seeding.integer(seed, "likelihood"))

    spacing = 2 if rows < FEW_ROWS else 1  # of the paths that the networks train on
    steps_a_path = min(MOST_STEPS, MOST_VALUES // sum(past.columns)) * spacing / min(rows, STEPPED_ROWS)
    judged = min(held_out, JUDGING_ROWS, max(200, JUDGING_STEPS // first.paths.shape[2]))
    rng = seeding.generator(seed, "steps")
    measured, examples, judging = [], [], []
    done = 0
    for piece in chain([first], pieces):
        piece = replace(piece, paths=in_logs(piece.paths, logged))
        numbers = done + np.arange(len(piece.lengths))
        measured.append((piece.theta, piece.scores, statistics.compute(piece.paths, piece.lengths), piece.lengths))
        if done < judged:
            judging.append(piece.take(numbers < judged))
        if (stepped := (held_out <= numbers) & (numbers < STEPPED_ROWS) & (numbers % spacing == 0)).any():
            examples.append(_examples(next_step, piece.take(stepped), inputs, steps_a_path, rng))
        done += len(numbers)
    if done < max(FEWEST_ROWS, 1.5 * held_out):
        raise InputError(f"Only {done:,} simulations are usable, which is too few to learn summaries. Simulate more.")

    theta, scores, *columns = map(np.concatenate, zip(*measured, strict=True))
    table = np.column_stack(columns)
    scaling = Scaling.fit(np.where(np.isfinite(table), table, np.nan_to_num(np.nanmedian(table[:5000], axis=0))))
    features = features_of(scaling, table)
    encoded = next_step.encode(scores)
    picked = pick_statistics(encoded[held_out:][:PICKING_ROWS], features[held_out:][:PICKING_ROWS])

    given = (np.arange(done) < held_out) | (np.arange(done) % spacing == 0)
    training = Rows(scores[given], encoded[given], features[given], held_out)
    flat = [isinstance(one, Uniform | Integer) for one in prior.values()]
    compressor = train_compressor(training, flat, seeding.integer(seed, "compressor"))
    steps = sum(np.prod(groups.rows.shape[:2]) for groups in examples)
    next_step.train(examples, int(np.clip(STEPS_SEEN // steps, 2, MOST_EPOCHS)), seeding.integer(seed, "training"))

    compressed = compressor.compress(features[:judged])
    starts = np.split(compressed[:, : len(prior)], np.cumsum([len(piece.lengths) for piece in judging])[:-1])
    modes = [
        posterior_modes(next_step, piece.paths, piece.lengths, inputs, start, MOST_ROUNDS)
        for piece, start in zip(judging, starts, strict=True)
    ]
    choice = choose(encoded[:judged], features[:judged], picked, compressed, np.concatenate(modes, axis=1))
    has_overfitted = spacing > 1 and not choice.picked and not prior.discrete.all()
    return Summaries(
        choice=choice,
        logged=logged,
        statistics=statistics,
        scaling=scaling,
        compressor=compressor,
        next_step=next_step if choice.rounds else None,
        rows=rows,
        seen=theta[given][held_out:].sum(axis=1) if has_overfitted else np.empty(0),
    )


def _grow_with_their_level(paths: np.ndarray) -> np.ndarray:
    """For each series, whether it is always positive, and within a typical path moves more where it is higher."""
    levels = paths[:, :, :-1] - paths[:, :, :-1].mean(axis=2, keepdims=True, dtype=float)
    sizes = abs(np.diff(paths.astype(float)))
    with np.errstate(all="ignore"):
        correlations = (levels * sizes).mean(axis=2) / (levels.std(axis=2) * sizes.std(axis=2))
    return (paths > 0).all(axis=(0, 2)) & (np.median(np.nan_to_num(correlations), axis=0) > GROWING_MOVES)


def _examples(next_step: NextStep, piece: Piece, inputs: np.ndarray, steps: float, rng: np.random.Generator) -> Groups:
    chosen = spaced_steps(piece.lengths, min(steps, piece.lengths.min()), rng)
    rows = next_step.past(piece.paths, inputs[:, : piece.paths.shape[2]], chosen)
    calm = ~exploded(rows)
    return Groups.of(next_step.encode(piece.scores[calm]), rows[calm])
