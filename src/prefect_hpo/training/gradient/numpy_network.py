"""A network's forward pass, for JAX and NumPy alike, and a trained network that needs only NumPy.

This module is pickled by value into models, so it imports nothing from the package.
"""

from typing import Any

import numpy as np

ACTIVATIONS = {
    "relu": lambda xp, z: xp.maximum(z, 0),
    "tanh": lambda xp, z: xp.tanh(z),
    "silu": lambda xp, z: z * (1 + xp.tanh(z / 2)) / 2,
}
LAYERS = ("dense", "narrow", "residual", "skip")
NARROWING = 4


def forward(xp: Any, weights: Any, design: dict[str, Any], x: Any, noise: Any = None) -> Any:
    """`design` maps each `activation` and, optionally, kind of `layer` to its share in each layer.

    `noise` holds uniform numbers for each layer's inputs, and turns the design's `dropout` on.
    """
    for depth, (matrix, bias) in enumerate(weights):
        if noise is not None:
            rate = design["dropout"][depth]
            x = x * (noise[depth] >= rate) / (1 - rate)
        z = x @ matrix + bias
        if depth == len(weights) - 1:
            break
        shares = design["activation"].items()
        out = sum(share[depth] * ACTIVATIONS[name](xp, z) for name, share in shares)
        if "layer" in design:
            dense, narrow, residual, skip = (design["layer"][kind][depth] for kind in LAYERS)
            out = out * (dense + residual + narrow * (np.arange(len(bias)) % NARROWING == 0))
            out = out + x * (residual + skip) if x.shape == out.shape and depth else out
        x = out
    return z


class NetworkRegressor:
    def __init__(self, weights: Any, design: dict[str, Any]) -> None:
        self.weights, self.design = weights, design

    def _outputs(self, x: Any) -> Any:
        return forward(np, self.weights, self.design, np.asarray(x, float))

    def predict(self, x: Any) -> Any:
        return self._outputs(x)[:, 0]


class NetworkClassifier(NetworkRegressor):
    """Predicts class positions. Two classes share one output."""

    def predict_proba(self, x: Any) -> Any:
        logits = self._outputs(x)
        if logits.shape[1] == 1:
            logits = np.column_stack([0 * logits, logits])
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def predict(self, x: Any) -> Any:
        return self.predict_proba(x).argmax(axis=1)
