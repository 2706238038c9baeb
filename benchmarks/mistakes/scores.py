"""How well a trained model does its task, whatever its loss and however its labels are coded."""

import numpy as np


def _classes(y, output, logits):
    """The true and the predicted classes."""
    if output.shape[-1] > 1:
        true = y.argmax(axis=-1) if y.shape == output.shape else y
        return true.ravel(), output.argmax(axis=-1).ravel()
    labels, output = np.unique(y), output.ravel()
    if logits:
        return y.ravel(), np.where(output > 0, labels[-1], labels[0])
    return y.ravel(), labels[np.abs(output[:, None] - labels).argmin(axis=1)]


def accuracy(y, output, logits):
    true, predicted = _classes(y, output, logits)
    return np.mean(true == predicted)


def balanced_accuracy(y, output, logits):
    true, predicted = _classes(y, output, logits)
    return np.mean([np.mean(predicted[true == label] == label) for label in np.unique(true)])


def label_accuracy(y, output, logits):
    return np.mean((output > (0 if logits else 0.5)) == (y > 0.5))


def r2(y, output, logits):
    """Held above -1, so that a fit that is merely less absurd does not count as progress."""
    y, output = y.reshape(len(y), -1), output.reshape(len(y), -1)
    share = np.mean((y - output) ** 2) / np.mean(y.var(axis=0))
    return max(1 - share, -1) if np.isfinite(share) else -1


def kin(y, output, logits):
    """The share of embeddings whose nearest neighbour is of their class."""
    distances = ((output[:, None] - output[None]) ** 2).sum(axis=-1)
    np.fill_diagonal(distances, np.inf)
    return np.mean(y[distances.argmin(axis=1)] == y)


SCORES = {f.__name__: f for f in (accuracy, balanced_accuracy, label_accuracy, r2, kin)}
