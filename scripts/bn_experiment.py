"""Train a 20-layer sigmoid network on scikit-learn's digits, with imnorm's batch norm and without.

Prints the accuracies and writes docs/images/bn_experiment.png. Needs the sklearn and plot extras.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import imnorm

Array = np.ndarray[Any, np.dtype[Any]]
Layer = dict[str, Array]

PLOT = Path(__file__).resolve().parent.parent / "docs" / "images" / "bn_experiment.png"
DEPTH, WIDTH, BATCH, EPOCHS, SEEDS, RATE = 20, 64, 64, 30, 5, 0.03
# Whether there is batch norm, and a factor on Glorot's starting weights. A sigmoid's slope is at most 1/4,
# so 4 gives the plain network a fair start.
VARIANTS = {"batch norm": (True, 1), "plain": (False, 1), "plain, weights × 4": (False, 4)}


class Network:
    def __init__(self, normalises: bool, gain: float, rng: np.random.Generator) -> None:
        self.normalises = normalises
        self.layers: list[Layer] = []
        for ins, outs in pairwise([64, *[WIDTH] * DEPTH, 10]):
            matrix = rng.normal(0, gain * np.sqrt(2 / (ins + outs)), (ins, outs))
            # Sigmoids average 1/2; this bias cancels that, as batch norm does.
            bias = np.zeros(outs) if normalises else -matrix.sum(axis=0) / 2
            self.layers.append({"matrix": matrix, "weight": np.ones(outs), "bias": bias})

    def forward(self, x: Array, population: list[Array] | None = None) -> tuple[list[Array], list[Array]]:
        """Each layer's input and product. `population` has products whose statistics replace the batch's."""
        inputs, products = [x], [x @ self.layers[0]["matrix"]]
        for index, (layer, following) in enumerate(pairwise(self.layers)):
            if self.normalises:
                params = {"weight": layer["weight"], "bias": layer["bias"]}
                if population:
                    params |= {
                        "mean": population[index].mean(0),
                        "variance": population[index].var(0, ddof=1),
                    }
                shifted = imnorm.bn(products[-1], params=params)
            else:
                shifted = products[-1] + layer["bias"]
            inputs.append((1 + np.tanh(shifted / 2)) / 2)
            products.append(inputs[-1] @ following["matrix"])
        return inputs, products

    def gradients(self, x: Array, labels: Array) -> list[Layer]:
        """Of the mean cross-entropy."""
        inputs, products = self.forward(x)
        scores = products[-1] + self.layers[-1]["bias"]
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        grad = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(x)
        found: list[Layer] = []
        for layer, entering, product in zip(self.layers[::-1], inputs[::-1], products[::-1], strict=True):
            own = {"bias": grad.sum(axis=0)}
            if self.normalises and found:
                grad, own["weight"], own["bias"] = imnorm.bn_backward(
                    product, grad, params={"weight": layer["weight"]}
                )
            found.insert(0, {**own, "matrix": entering.T @ grad})
            grad = grad @ layer["matrix"].T * entering * (1 - entering)
        return found

    def accuracy(self, x: Array, labels: Array, train: Array) -> float:
        scores = self.forward(x, population=self.forward(train)[1])[1][-1] + self.layers[-1]["bias"]
        return float((scores.argmax(axis=1) == labels).mean())


def train_once(normalises: bool, gain: float, seed: int) -> tuple[list[float], list[float]]:
    """The test accuracy after each epoch, and the norm of each layer's gradient before the first."""
    x, y = load_digits(return_X_y=True)
    train, test, labels, answers = train_test_split(x / 16, y, test_size=0.25, stratify=y, random_state=seed)
    rng = np.random.default_rng(seed)
    network, accuracies = Network(normalises, gain, rng), []
    norms = [float(np.linalg.norm(each["matrix"])) for each in network.gradients(train, labels)[:DEPTH]]
    for _ in range(EPOCHS):
        for rows in np.array_split(rng.permutation(len(train)), len(train) // BATCH):
            for layer, slopes in zip(
                network.layers, network.gradients(train[rows], labels[rows]), strict=True
            ):
                for name, slope in slopes.items():
                    layer[name] -= RATE * slope
        accuracies.append(network.accuracy(test, answers, train))
    return accuracies, norms


def main() -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    learning, depth = figure.subplots(1, 2)
    for name, variant in VARIANTS.items():
        accuracies, norms = map(
            np.array, zip(*(train_once(*variant, seed) for seed in range(SEEDS)), strict=True)
        )
        for axes, runs in ((learning, 100 * accuracies), (depth, norms)):
            steps = np.arange(1, runs.shape[1] + 1)
            axes.plot(steps, np.median(runs, axis=0), label=name)
            axes.fill_between(steps, runs.min(axis=0), runs.max(axis=0), alpha=0.2)
        last = accuracies[:, -1]
        print(
            f"{name}: accuracy {np.median(last):.1%} ({last.min():.1%} to {last.max():.1%}), "
            f"after 10 epochs {np.median(accuracies[:, 9]):.1%}, "
            f"first layer's gradient over the last's {np.median(norms[:, 0] / norms[:, -1]):.1e}"
        )
    learning.set(xlabel="epoch", ylabel="test accuracy, %", ylim=(0, 100))
    depth.set(xlabel="layer", ylabel="gradient norm before training", yscale="log", xticks=[1, 5, 10, 15, 20])
    depth.legend(loc="lower right")
    figure.suptitle(f"{DEPTH} sigmoid layers on digits: median and range of {SEEDS} seeds")
    figure.savefig(PLOT, dpi=100)


if __name__ == "__main__":
    main()
