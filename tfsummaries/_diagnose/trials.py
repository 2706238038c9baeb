"""The results of `check`'s trials, and what they say of a fix."""

import dataclasses
import math
from collections.abc import Mapping

from tfsummaries._core.tags import TRIAL
from tfsummaries._diagnose.evidence import Evidence

RATE = "rate/"  # ahead of a learning rate, in the name of its trial
UNSTEADY = ("spike", "exploding_gradient", "non_finite")  # rules for which clipping is tried
# Gains, as shares of the loss without inputs. A higher learning rate gains in any short trial.
_MUCH, _CLEAR = 0.2, 0.05
_FITTED = 0.3  # of that loss, on one batch
_NEARLY_BEST = 0.9  # of the best rate's gain
_WORDS = {
    "scale_inputs": "With standardised inputs",
    "divide_pixels": "With the input divided by 255",
    "clip": "With clipping",
}


@dataclasses.dataclass(frozen=True)
class Tried:
    helps: bool
    sentence: str
    evidence: Mapping[str, float]


@dataclasses.dataclass(frozen=True)
class Trials:
    """Each is the loss at the end of a short training from the same start, on the same batches.

    NaN stands for one that did not run, and infinity for one that diverged.
    """

    results: Mapping[str, float]
    baseline: float = math.nan  # the loss of the best constant prediction

    @classmethod
    def of(cls, evidence: Evidence, baseline: float) -> "Trials":
        curves = ((tag, own) for tag, own in evidence.curves.items() if tag.startswith(TRIAL))
        results = {tag.removeprefix(TRIAL): float(own.values[-1]) for tag, own in curves if own}
        return cls(results, baseline)

    def __bool__(self) -> bool:
        return bool(self.results)

    def __getitem__(self, name: str) -> float:
        return self.results.get(name, math.nan)

    @property
    def rates(self) -> dict[float, float]:
        found = ((n, loss) for n, loss in self.results.items() if n.startswith(RATE))
        return dict(sorted((float(name.removeprefix(RATE)), loss) for name, loss in found))

    @property
    def blind(self) -> float:
        """The loss of a model that knows nothing."""
        known = filter(math.isfinite, (self["without_inputs"], self.baseline))
        return min(known, default=self["start"])

    @property
    def best_rate(self) -> float:
        """The lowest learning rate that is nearly best: high ones do worse in a long run."""
        start, least = self["start"], min(self.rates.values(), default=math.inf)
        start = min(start, self.blind) if self.blind > least else start
        bound = least + (1 - _NEARLY_BEST) * max(start - least, 0)
        good = (rate for rate, loss in self.rates.items() if loss <= bound < math.inf)
        return next(good, math.nan)

    def helps(self, loss: float, least: float) -> bool:
        """Whether a trial stops divergence, or doubles the gain of the user's settings."""
        own, blind, much = self["own"], self.blind, _MUCH * abs(self.blind)
        is_calmed = own > blind + 2 * much and loss <= blind + much / 2
        return is_calmed or (own - loss >= least * abs(blind) and 2 * (blind - own) < blind - loss)

    @property
    def rate_change(self) -> str:
        """The action that the trials call for; empty for none."""
        best, own = self.best_rate, self["own_rate"]
        if math.isnan(best) or not self.helps(self.rates[best], _MUCH):
            return ""
        return "lower_rate" if best < own else "raise_rate"

    @property
    def some_rate_works(self) -> bool:
        """If none does, the fault lies elsewhere, and the trials cannot judge the user's own."""
        return len(self.rates) > 1 and self._beats_blind(min(self.rates.values()))

    def _beats_blind(self, loss: float) -> bool:
        return bool(loss < self.blind - abs(self.blind) * _CLEAR)

    @property
    def fits_one_batch(self) -> bool | None:
        """None where it need not: a small model that uses its inputs, or a loss with a floor."""
        if (loss := self["one_batch"]) <= _FITTED * self.blind:
            return True
        is_open = math.isnan(loss) or self.blind <= 0 or self.uses_inputs is not False
        return None if is_open else False

    @property
    def uses_inputs(self) -> bool | None:
        if math.isnan(self["without_inputs"]):
            return None
        losses = (self[name] for name in _WORDS if name in self.results)
        return self._beats_blind(min([self["own"], *self.rates.values(), *losses]))

    def result(self, action: str) -> Tried | None:
        """None for a fix that was not tried."""
        own, steps, rate = self["own"], self["steps"], self["own_rate"]
        then = "diverges" if own == math.inf else f"ends at {own:.3g}"
        if action in _WORDS and not math.isnan(loss := self[action]):
            text = (
                f"{_WORDS[action]} the loss {_ends(loss)} in {steps:.0f} steps; without, it {then}."
            )
            evidence = {"loss_with": loss, "loss_without": own}
            return Tried(self.helps(loss, _CLEAR), text, evidence)
        if action not in ("lower_rate", "raise_rate") or math.isnan(best := self.best_rate):
            return None
        loss = self.rates[best]
        if not (self.helps(loss, _MUCH) and (best < rate) == (action == "lower_rate")):
            side = "lower" if action == "lower_rate" else "higher"
            text = f"In trials of {steps:.0f} steps, no {side} learning rate did much better."
            return Tried(False, text, {})
        text = (
            f"At {best:.2g} the loss {_ends(loss)} in {steps:.0f} steps; at your {rate:.2g} "
            f"it {then}."
        )
        return Tried(True, text, {"learning_rate": best, "loss_with": loss, "loss_without": own})

    @property
    def summary(self) -> str:
        """What the trials say about a poor result for which no cause was found."""
        if self.fits_one_batch is False:
            return (
                f"The model cannot even fit one batch: its loss stays at {self['one_batch']:.3g}. "
                "Look at the model and the loss."
            )
        if self.uses_inputs is False:
            return (
                f"In {self['steps']:.0f} steps it does no better than with its inputs mixed up, at "
                "any learning rate that was tried. Look at whether the labels belong to the inputs."
            )
        return ""


def _ends(loss: float) -> str:
    return "diverges" if loss == math.inf else f"comes to {loss:.3g}"
