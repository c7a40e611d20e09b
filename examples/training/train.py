"""Runs in the sandbox. Fits a logistic regression, and writes no checkpoint: the weights are only in memory."""

import json
import math
import random
import sys
from pathlib import Path

FEATURES = 20
EXAMPLES = 20_000
LEARNING_RATE = 0.002


def dot(a: list[float], b: list[float]) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def main() -> None:
    epochs = int(sys.argv[1])
    rng = random.Random(1)
    truth = [rng.gauss(0, 1) for _ in range(FEATURES)]
    inputs = [[rng.gauss(0, 1) for _ in range(FEATURES)] for _ in range(EXAMPLES)]
    examples = [(x, dot(truth, x) + rng.gauss(0, 1) > 0) for x in inputs]

    weights = [0.0] * FEATURES
    for epoch in range(1, epochs + 1):
        rng.shuffle(examples)
        loss = 0.0
        for x, label in examples:
            predicted = 1 / (1 + math.exp(-dot(weights, x)))
            loss -= math.log(predicted if label else 1 - predicted)
            step = LEARNING_RATE * (label - predicted)
            weights = [weight + step * feature for weight, feature in zip(weights, x, strict=True)]
        print(f"epoch {epoch}/{epochs}: loss {loss / EXAMPLES:.6f}")
    Path("model.json").write_text(json.dumps(weights))


if __name__ == "__main__":
    main()
