"""Signs of broken labels in some rows, each judged by how the sound rows vary among themselves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from prefect_hpo.core.space import Floats
from prefect_hpo.data.checks.findings import Finding
from prefect_hpo.data.checks.probe import Probe, agreement, comparable, squared_errors, truth_of
from prefect_hpo.data.dataset import Dataset
from prefect_hpo.data.splits import Rows

LEAST_WINDOW = 24
LEAST_ROWS = 8
LEAST_WINDOWS = 4
RECENT_WINDOWS = 8
# A sign must reach this many times as far as any earlier period did, and lie beyond chance.
BEYOND_HISTORY = 1.5
BEYOND_CHANCE = 4.5
LEAST_AGREEMENT = 0.2
LEAST_FISHER_DROP = 0.225
LEAST_DROP = 0.02
LEAST_DROP_IN_TIME = 0.1
LEAST_LEVEL_JUMP = 0.5
LEAST_SPREAD_RATIO = 5.0
OTHER_UNITS = 8.0
OUTLIER_REACH = 3.0
MOST_ADDED_ERROR = 0.12

# A finding, after how far beyond its bar it lies.
Reach = tuple[float, Finding]


def newest_windows(count: int) -> list[int]:
    """The sizes of the stretches at the end of some rows that are checked: all, and ever fewer."""
    sizes = LEAST_WINDOW * 2 ** np.arange(30)
    return [count, *sizes[sizes < count / 1.3][::-1].tolist()]


def _sliding_means(values: Floats, size: int) -> Floats:
    sums = np.concatenate([np.zeros_like(values[:1]), np.cumsum(values, axis=0)])
    return np.asarray((sums[size:] - sums[:-size]) / size)


def _sliding_agreement(guesses: Floats, truth: Floats, size: int) -> Floats:
    def covariance(a: Floats, b: Floats) -> Any:
        product = _sliding_means(a, size) * _sliding_means(b, size)
        return _sliding_means(np.sum(a * b, axis=1), size) - product.sum(axis=1)

    scale = covariance(guesses, guesses) * covariance(truth, truth)
    varies = scale > 1e-12
    return np.asarray(covariance(guesses, truth)[varies] / np.sqrt(scale[varies]))


def fisher(correlation: Any) -> Any:
    """A correlation on the scale where its noise is the same at every level."""
    return np.arctanh(np.clip(correlation, -0.995, 0.995))


def _runs(values: Any) -> tuple[Rows, Rows]:
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    return starts, np.diff(np.r_[starts, len(values)])


@dataclass
class SoundLabels:
    """The labels of `rows` that are taken to be sound, as a yardstick for others.

    A run or a collapse must be `margin` times its usual bar, and a jump the square of that,
    since growth can cause one.
    """

    dataset: Dataset
    rows: Rows
    margin: float = 1.0

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.dataset, self.rows)

    @cached_property
    def truth(self) -> Floats:
        return truth_of(self.dataset, self.rows)

    @cached_property
    def _comparable(self) -> tuple[Floats, Floats]:
        return comparable(self.probe.guesses), comparable(self.truth)

    @property
    def _name(self) -> str:
        return self.dataset.target.name

    def breaks_in(self, rows: Rows) -> Iterator[Finding]:
        """What is wrong with rows that follow these, the plainest signs first."""
        if len(rows) < LEAST_ROWS:
            return
        guesses, truth = self.probe.guess(rows), truth_of(self.dataset, rows)
        sizes = newest_windows(len(rows))
        yield from self._run_of_equals(rows)
        for sign in (self._spread, self._level, self._class_shares, self._collapse):
            found = [sign(rows[-size:], guesses[-size:], truth[-size:]) for size in sizes]
            if any(found):
                finding = max(filter(None, found), key=lambda each: each[0])[1]
                stretch = self._worst_stretch(squared_errors(guesses, truth), len(finding.rows))
                yield replace(finding, rows=rows[stretch])

    def _worst_stretch(self, errors: Floats, window: int) -> slice:
        """Where a break begins and ends, given that it shows in the last `window` errors."""
        earlier = squared_errors(self.probe.guesses, self.truth)
        cap = np.quantile(earlier, 0.95)
        usual, errors = np.minimum(earlier, cap).mean(), np.minimum(errors, cap)
        sums = np.r_[0, np.cumsum(errors - (usual + errors[-window:].mean()) / 2)]
        stop = int(np.argmax(sums - np.minimum.accumulate(sums)))
        start = int(np.argmin(sums[: stop + 1]))
        is_clear = errors[-window:].mean() > 2 * usual and stop - start >= window / 4
        # An accident that has nearly reached the newest row has most likely reached it.
        stop = len(errors) if len(errors) - stop < LEAST_WINDOW else stop
        return slice(start, stop) if is_clear else slice(-window, None)

    def _period(self, size: int) -> int:
        return max(min(size, len(self.rows) // LEAST_WINDOWS), 2)

    def _run_of_equals(self, rows: Rows) -> Iterator[Finding]:
        target = self.dataset.target
        (starts, lengths), earlier = _runs(target.values[rows]), target.values[self.rows]
        start, length = starts[lengths.argmax()], lengths.max()
        value, longest = target.values[rows[start]], _runs(earlier)[1].max()
        # The commonest label has long runs by chance alone.
        by_chance = np.log(1e-4 / len(rows)) / np.log(np.mean(earlier == value).clip(1e-9, 0.9999))
        if length > max(2 * self.margin * longest + 5, by_chance):
            label = f"{value:g}" if target.labels is None else repr(target.labels[value].item())
            evidence = (
                f"{self._name!r} is always {label}, and its longest run so far was {longest:,}"
            )
            yield Finding("labels", self._name, evidence, rows[start : start + length])

    def outliers(self, rows: Rows) -> Iterator[Finding]:
        """Numbers far beyond all the sound ones."""
        if self.dataset.target.labels is not None:
            return
        earlier, values = self.truth[:, 0], self.dataset.target.values[rows]
        low, high = fences(earlier, OUTLIER_REACH)
        # Where all the rows have moved or spread out, the other signs decide.
        bulk = 6 * np.quantile(np.abs(values - np.median(earlier)), 0.6) * (len(rows) >= LEAST_ROWS)
        far = ((values < low) | (values > high)) & (np.abs(values - np.median(earlier)) > bulk)
        if far.any():
            extreme = max(values[far], key=abs)
            evidence = (
                f"{self._name!r} reaches {extreme:.6g}, and so far it lay between "
                f"{earlier.min():.6g} and {earlier.max():.6g}"
            )
            yield Finding("units", self._name, evidence, rows[far])

    def _spread(self, rows: Rows, guesses: Floats, truth: Floats) -> Reach | None:
        if self.dataset.target.labels is not None or not truth.std():
            return None
        size, centred = self._period(len(rows)), self.truth - self.truth.mean()
        variances = _sliding_means(centred**2, size) - _sliding_means(centred, size) ** 2
        spreads = np.sqrt(variances.clip(0))
        usual, now = self.truth.std(), truth.std()
        is_wide = now > max(LEAST_SPREAD_RATIO * usual, 2 * spreads.max())
        is_narrow = now < min(usual / LEAST_SPREAD_RATIO, spreads.min() / 2)
        if not (usual and (is_wide or is_narrow)):
            return None
        ratio = max(now / usual, usual / now)
        evidence = f"{self._name!r} has a spread of {now:.4g}, against the usual {usual:.4g}"
        sign: Any = "units" if ratio > OTHER_UNITS else "labels"
        return ratio * len(rows) ** 0.5, Finding(sign, self._name, evidence, rows)

    def _level(self, rows: Rows, guesses: Floats, truth: Floats) -> Reach | None:
        return self._jump(rows, truth, guesses, self.probe.guesses, "the features suggest")

    def _class_shares(self, rows: Rows, guesses: Floats, truth: Floats) -> Reach | None:
        """Rows of one class that are lost or doubled take their features with them."""
        usual = self.truth.mean(axis=0, keepdims=True)
        return self._jump(rows, truth, usual, usual, "it is usually") if len(usual.T) > 1 else None

    def _jump(
        self, rows: Rows, truth: Floats, guesses: Floats, earlier_guesses: Floats, by: str
    ) -> Reach | None:
        size, earlier = self._period(len(rows)), self.truth - earlier_guesses
        levels, errors = _sliding_means(earlier, size), truth - guesses
        noise = np.maximum(earlier.std(axis=0), errors.std(axis=0)) / np.sqrt(len(rows))
        floor = np.maximum(BEYOND_CHANCE * noise, LEAST_LEVEL_JUMP * earlier.std(axis=0))
        if truth.shape[1] > 1:
            floor = np.maximum(floor, LEAST_ROWS / len(rows))  # A few of a rare class are no sign.
        level, jumps = errors.mean(axis=0), levels[size:] - levels[:-size]
        reach = np.minimum(
            np.abs(level) / np.maximum(BEYOND_HISTORY * np.abs(levels).max(axis=0), floor + 1e-12),
            # Drift also goes where it has never been, but in steps like the earlier ones.
            np.abs(level - levels[-1]) / (BEYOND_HISTORY * np.abs(jumps).max(axis=0) + 1e-12),
        )
        if self.dataset.times is not None:
            # If the labels stay where they have lately been, it is the probe that has gone astray.
            lately = _sliding_means(self.truth, size)[
                -RECENT_WINDOWS * max(size, 2 * LEAST_WINDOW) :
            ]
            means = truth.mean(axis=0)
            reach[np.abs(level) < LEAST_LEVEL_JUMP / 2 * self.truth.std(axis=0)] = 0
            reach[np.where(level > 0, means <= lately.max(axis=0), means >= lately.min(axis=0))] = 0
        # Of two classes, the one that rose is named.
        at = int(np.argmax(reach * (1 + 1e-6 * np.sign(level))))
        if reach[at] <= self.margin**2:
            return None
        now, expected = truth[:, at].mean(), guesses[:, at].mean()
        what = f"averages {now:.5g}, where {by} {expected:.5g}"
        if (labels := self.dataset.target.labels) is not None:
            what = f"is {labels[at].item()!r} in {now:.0%}, where {by} {expected:.0%}"
        evidence = f"{self._name!r} {what}, a jump far beyond any so far"
        return reach[at], Finding("labels", self._name, evidence, rows)

    def _collapse(self, rows: Rows, guesses: Floats, truth: Floats) -> Reach | None:
        earlier = _sliding_agreement(*self._comparable, self._period(len(rows)))
        commonest = np.unique(self.dataset.target.values[rows], return_counts=True)[1].max()
        if not len(earlier) or len(rows) < LEAST_WINDOW or len(rows) - commonest < 3:
            return None
        usual, now = np.median(earlier), agreement(guesses, truth)
        worst = fisher(usual) - fisher(np.quantile(earlier, 0.005))
        noise = np.sqrt(1 / min(len(rows), 4 * (len(rows) - commonest)) + 1 / len(self.rows))
        # Seasons and sources vary by this much, and a little noise in classes does no harm.
        is_exact = self.dataset.times is None and truth.shape[1] == 1
        least = min(LEAST_FISHER_DROP * (1 if is_exact else 2), 0.6 * fisher(usual))
        bar = max(BEYOND_HISTORY * worst, BEYOND_CHANCE * noise, least)
        reach = (fisher(usual) - fisher(now)) / bar
        is_slight = usual - now < LEAST_DROP
        if self.dataset.times is not None:
            is_slight |= (
                usual - now < LEAST_DROP_IN_TIME and fisher(usual) - fisher(now) < 2 * least
            )
        if reach <= self.margin or usual < LEAST_AGREEMENT or is_slight:
            return None
        evidence = (
            f"{self._name!r} no longer follows the features: it correlates {now:.2f} with "
            f"predictions, against the usual {usual:.2f}"
        )
        return reach, Finding("labels", self._name, evidence, rows)

    def bad_corrections(self, rows: Rows, share: float) -> Iterator[Finding]:
        """Whether changed labels fit worse than sound ones. They are this `share` of the table."""
        earlier = squared_errors(self.probe.guesses, self.truth)
        errors = squared_errors(self.probe.guess(rows), truth_of(self.dataset, rows))
        usual = np.full(len(rows), earlier.mean())
        if (target := self.dataset.target).labels is not None:
            # Labels that arrive late are all of one class, which may be the harder one.
            codes, classes = target.values[self.rows], len(target.labels)
            sums = np.bincount(codes, earlier, classes) + earlier.mean()
            usual = (sums / (np.bincount(codes, minlength=classes) + 1))[target.values[rows]]
        excess = np.mean(errors - usual)
        noise = max(earlier.std(), (errors - usual).std()) / np.sqrt(len(rows))
        if excess > max(3 * noise, 0.3 * usual.mean(), MOST_ADDED_ERROR * earlier.mean() / share):
            evidence = (
                f"{self._name!r} was changed to values that fit the features worse: their squared "
                f"error is {errors.mean():.4g}, against the usual {usual.mean():.4g}"
            )
            yield Finding("labels", self._name, evidence, rows)


def fences(values: Floats, reach: float) -> tuple[float, float]:
    """Limits that lie `reach` times as far from the middle as any value, or more for long tails."""
    low, thin_low, middle, thin_high, high = np.quantile(values, [0, 0.02, 0.5, 0.98, 1])

    def side(whole: float, bulk: float) -> float:
        least = float(values.std())
        return float(reach * max(whole, least) * np.sqrt(max(whole / max(bulk, least, 1e-300), 1)))

    return middle - side(middle - low, middle - thin_low), middle + side(
        high - middle, thin_high - middle
    )
