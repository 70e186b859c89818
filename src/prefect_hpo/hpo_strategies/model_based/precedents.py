"""The two samplers that learn from many earlier results, outweighed as today's arrive.

Anafiev and Karyuk propose learning the score from known configurations and optimising the learned
model. They give no algorithm, so the construction is this project's.
"""

from dataclasses import replace

import numpy as np
from pydantic import Field
from sklearn.tree import DecisionTreeRegressor

from prefect_hpo.core.space import Floats
from prefect_hpo.hpo_strategies.model_based.base import ModelSampler, Observations, neighbours
from prefect_hpo.hpo_strategies.model_based.encoding import Encoding, Mask, Region
from prefect_hpo.hpo_strategies.model_based.ensemble import NetworkCommittee, TreeCommittee
from prefect_hpo.hpo_strategies.sampler import Evidence, History

MOST_EVIDENCE = 500
TRIALS_WORTH_ALL_PRECEDENTS = 10
TRIALS_TO_EVEN_ODDS = 30
CANDIDATES_PER_BOX = 64
RANKING_TREES = 8
STARTS = 16
LEAST_TRAINING_STEPS, MOST_TRAINING_STEPS = 40, 150
STRIDES = (0.003, 0.1)


class PrecedentSampler(ModelSampler):
    most_precedents = MOST_EVIDENCE

    def _training_rows(self, evidence: Evidence, rng: np.random.Generator) -> Evidence:
        """The rows for one suggestion: ever more often, today's alone.

        Today's results are scaled to the precedents near them, so beside those they could never
        show that the precedents point to the wrong region altogether.
        """
        own = evidence.since(evidence.borrowed)
        chance = len(own) / (len(own) + TRIALS_TO_EVEN_ODDS)
        if len(own) >= self.options.startup and rng.random() < chance and np.ptp(own.losses) > 0:
            evidence = own
        return evidence.thinned(MOST_EVIDENCE)

    def observations(self, evidence: Evidence, pending: Floats) -> Observations:
        seen = super().observations(evidence, pending)
        own = max(evidence.borrowed / TRIALS_WORTH_ALL_PRECEDENTS, 1.0)
        weights = np.where(np.arange(len(evidence)) < evidence.borrowed, 1.0, own)
        return replace(seen, weights=weights)


class PrecedentTree(PrecedentSampler):
    """Learns the score with a regression tree, and searches the boxes of its best leaves."""

    class Options(PrecedentSampler.Options):
        leaves: int = Field(16, ge=2, description="Most leaves in the tree")
        boxes: int = Field(3, ge=1, description="Best leaves that are searched and reported")

    options: Options

    def propose(self, evidence: Evidence, pending: Floats, rng: np.random.Generator) -> Floats:
        evidence = self._training_rows(evidence, rng)
        seen = self.observations(evidence, pending)
        # Random weights grow another tree each time, so that no one split settles the search.
        weights = seen.weights * rng.exponential(size=len(evidence))
        candidates = []
        for box, members in self._best_leaves(seen, weights):
            best = evidence.points[members][np.argsort(seen.targets[members])[:3]]
            near = neighbours(self.encoding, best, CANDIDATES_PER_BOX, rng)
            candidates += [box.draw(CANDIDATES_PER_BOX, rng), box.confine(near, rng)]
        points = np.concatenate(candidates)
        # One tree gives a whole box one value. A forest tells the points within it apart.
        score = self.scorer(TreeCommittee(seen, rng, RANKING_TREES), seen.targets.min())
        return points[np.argsort(-score(points))]

    def _best_leaves(self, seen: Observations, weights: Floats) -> list[tuple[Region, Mask]]:
        """The box of each, best first, and the rows that fall in it."""
        model = DecisionTreeRegressor(
            max_leaf_nodes=self.options.leaves, min_samples_leaf=2, random_state=0
        )
        features = np.ascontiguousarray(seen.features, np.float32)
        tree = model.fit(features, seen.targets, weights, check_input=False).tree_
        leaf_of_row = tree.apply(features)
        leaves = sorted(np.unique(leaf_of_row), key=lambda leaf: tree.value[leaf, 0, 0])
        found = []
        for leaf in leaves[: min(self.options.boxes, max(len(leaves) // 2, 1))]:
            members = leaf_of_row == leaf
            found.append((_box(self.encoding, model, features[members.argmax()]), members))
        return found

    def findings(self, history: History) -> dict[str, str]:
        evidence = self.evidence(history, np.random.default_rng(self.problem.seed))
        if evidence is None:
            return {}
        seen = self.observations(evidence, self.encoding.points([]))
        lines: list[str] = []
        for box, members in self._best_leaves(seen, seen.weights):
            beaten = (evidence.losses > np.median(evidence.losses[members])).mean()
            lines.append(
                f"{len(lines) + 1}. {'; '.join(box.limits()) or 'Anywhere'}: "
                f"{members.sum()} results, whose median beats {beaten:.0%} of all {len(evidence)}."
            )
        return {"Where the best results lie": "\n".join(lines)}


def _box(encoding: Encoding, model: DecisionTreeRegressor, member: Floats) -> Region:
    """The cells that pass every split on the way to the leaf of `member`."""
    kept = [np.ones(len(centres), bool) for centres in encoding.cells]
    tree, node = model.tree_, 0
    while (feature := tree.feature[node]) >= 0:
        column, goes_left = encoding.owners[feature], member[feature] <= tree.threshold[node]
        values = encoding.cells[column]
        if encoding.is_choice[column]:
            values = (np.flatnonzero(encoding.owners == column) == feature).astype(float)
        narrower = kept[column] & ((values <= tree.threshold[node]) == goes_left)
        # No cell is left where the split only tells an inactive parameter from an active one.
        if narrower.any():
            kept[column] = narrower
        node = (tree.children_left if goes_left else tree.children_right)[node]
    return Region(encoding, kept)


class PrecedentNeural(PrecedentSampler):
    """Learns the score with neural networks, and descends their gradient in the inputs."""

    class Options(PrecedentSampler.Options):
        steps: int = Field(8, ge=1, description="Steps down the gradient from each start")

    options: Options

    def propose(self, evidence: Evidence, pending: Floats, rng: np.random.Generator) -> Floats:
        evidence = self._training_rows(evidence, rng)
        seen = self.observations(evidence, pending)
        training = min(LEAST_TRAINING_STEPS + len(evidence), MOST_TRAINING_STEPS)
        networks = NetworkCommittee(seen, rng, training)
        starts = neighbours(self.encoding, evidence.best_points(3), STARTS, rng)
        features = self.encoding.features(starts)
        # The walk is short, because far from its data a network's slope is an invention.
        stride = np.exp(rng.uniform(*np.log(STRIDES)))
        path = []
        for _ in range(self.options.steps):
            slope = networks.input_gradient(features)
            length = np.linalg.norm(slope, axis=1, keepdims=True)
            features = (features - stride * slope / (length + 1e-12)).clip(0, 1)
            path.append(features)
        points = self.encoding.nearest_points(np.concatenate(path))
        return points[np.argsort(-self.scorer(networks, seen.targets.min())(points))]
