"""How a run went: its level, its trend and its gap to validation, each of which may be unknown.

This is the one place that judges. The table of causes refers to it by the names in `facts`.
"""

import dataclasses
import enum
import functools
import math
from collections.abc import Collection

import numpy as np

from tfsummaries._core import tags, task
from tfsummaries._core.arrays import largest, median_of_known
from tfsummaries._core.text import listing
from tfsummaries._diagnose.case import Case
from tfsummaries._diagnose.evidence import ACCURACY, VALIDATION_LOSS
from tfsummaries._diagnose.finding import Severity
from tfsummaries._diagnose.heads import Head, rows_of_part
from tfsummaries._diagnose.losses import FAR_OFF, LITTLE, MUCH, Score, exceeds
from tfsummaries._diagnose.observation import Span

ERROR, ALWAYS, NEVER = "error", "always", ""  # the harms that need no outcome

_UNDERFIT = 0.4  # an error share from which more training is worth a note
_LEAST_PACE, _STEADY_PACE = 1e-3, 0.02  # the loss's fall in a quarter of the run, as a share of it


class Level(enum.IntEnum):
    """From the best to the worst. Those below FITTED say nothing of the fit."""

    UNKNOWN = enum.auto()
    BROKEN = enum.auto()  # it ends in NaN or infinity
    FITTED = enum.auto()
    FAIR = enum.auto()
    POOR = enum.auto()
    SLIGHT = enum.auto()
    NONE = enum.auto()  # no better than a constant prediction


class Trend(enum.Enum):
    UNKNOWN = ""
    FALLING = " The training loss is still falling."
    CREEPING = " The training loss is falling very slowly."
    SETTLED = " The training loss is not clearly falling."


@dataclasses.dataclass(frozen=True, eq=False)
class Outcome:
    case: Case

    def severity(self, harm: str, span: Span) -> Severity:
        if harm == ERROR:
            return "error"
        is_harmful = holds(harm, self.facts(span))
        return "warning" if is_harmful and not span.passed else "note"

    def facts(self, span: Span) -> set[str]:
        """What holds of the run, and of its loss while a condition lasted."""
        case, first = self.case, self.case.first_loss
        during = case.loss.between(span.earliest, span.last_step)
        late = case.loss.between((span.step + span.last_step) / 2, span.last_step)
        loss = median_of_known(during)
        is_lasting = span.last_step - span.step >= case.limits.patience_steps
        is_low = loss <= first - (1 - case.limits.learnt_loss_share) * abs(first)
        horizon, leap = span.step + case.limits.patience_steps, case.limits.spike_loss_factor
        usual, peak = case.loss_around(span)
        facts = {
            "from_start": span.from_start,
            "loss_low": is_low,  # well below the one that training started from
            "loss_high": not is_low,
            "after_learning": (is_low and not span.from_start) or loss == 0,
            "loss_fell": loss < first,
            "loss_stuck": is_lasting and median_of_known(late) >= first - LITTLE * abs(first),
            "loss_rises": peak >= max(2 * abs(usual), case.limits.learnt_loss_share * first),
            "loss_leaps": peak >= leap * max(abs(usual), abs(first)),
            "overflows": ((case.broken_steps >= span.step) & (case.broken_steps <= horizon)).any(),
        }
        return self._facts | {name for name, is_so in facts.items() if is_so}

    @functools.cached_property
    def _facts(self) -> set[str]:
        losses, limits, level = self.case.losses, self.case.limits, self.level
        first, end = self.case.first_loss, losses.at_end(losses.curve)
        is_judged, head = level >= Level.FITTED, losses.score.head
        # A short run proves no harm, and a classifier can be right long before it is sure.
        proves = not (self.is_short or self._is_accurate)
        has_no_baseline = level is Level.UNKNOWN and math.isnan(losses.score.share)
        may_fall = has_no_baseline and proves and not self.game
        has_fallen = has_no_baseline and 0 <= end <= limits.fitted_share * first
        start = np.median(self.case.loss.values[:3]) if self.case.loss else math.nan
        step, least, last = losses.relapse if losses.held_out else (0, math.nan, math.nan)
        peak, best = largest(losses.during(losses.dense_curve, 0.5)), losses.held_out_scores[1]
        # With a single class, the validation data has no baseline of its own.
        held_out = np.nan_to_num(losses.last_pass.share, nan=losses.score.share_of(last))
        facts = {
            ALWAYS: True,
            "broken": level is Level.BROKEN,
            "game": self.game,
            "short": self.is_short,
            "long": losses.length >= 2 * limits.fair_trial_steps,
            "has_moved": self.case.travel.way >= LITTLE,
            "under_way": losses.last_step < losses.planned_step,
            # The level.
            "fitted": level is Level.FITTED,
            "not_fitted": level is not Level.FITTED,
            "not_fallen": level is not Level.FITTED and not has_fallen,
            "no_gain": not first - end > LITTLE * abs(first),
            "good": level in (Level.FITTED, Level.FAIR) or self._is_accurate,
            "underfit": level >= Level.POOR
            or (level is Level.FAIR and self._share >= _UNDERFIT and not self._is_accurate),
            "hardly_learnt": level >= Level.SLIGHT,
            "judged": is_judged,
            "learnt": is_judged and level < Level.NONE,
            "worse_than_constant": is_judged and losses.score.least_share > 1 + MUCH,
            # The harm that it proves. Each implies the one before.
            "poor": (proves and level >= Level.POOR) or (may_fall and self._is_far_off),
            "slight": proves and level >= Level.SLIGHT,
            "unlearnt": proves and level is Level.NONE,
            # Without a baseline.
            "unmoved": may_fall and not losses.first_step and end >= (1 - LITTLE) * start > 0,
            "one_answer": proves and head and head.gives_one_answer,
            # The trend.
            "falling": self.trend is Trend.FALLING,
            "creeping": self.trend is Trend.CREEPING,
            "settled": self.trend is Trend.SETTLED,
            "at_its_floor": self.trend is Trend.SETTLED and is_judged and level < Level.NONE,
            "swings": proves and losses.score.share_of(float(peak)) >= limits.poor_share,
            # Validation.
            "validated": bool(losses.held_out),
            "wide_gap": losses.gap >= limits.worse_share,
            # Sample weights on one side can do that too, so it proves nothing by itself.
            "fails_unweighted": losses.is_reweighted and held_out >= FAR_OFF > losses.score.share,
            "narrow_gap": losses.gap < limits.worse_share,
            "peaked": len(losses.held_out.steps) > 4
            and step < losses.last_step - losses.length / 4,
            "relapsed": (last - least) / losses.scale >= limits.worse_share
            and exceeds(last, least, MUCH),
            "was_good": least < FAR_OFF * losses.scale,
            "by_heart": best.share >= limits.unlearnt_share > losses.score.share,
        }
        return {name for name, is_so in facts.items() if is_so}

    @functools.cached_property
    def level(self) -> Level:
        losses, limits, broken = self.case.losses, self.case.limits, self.case.broken_steps
        if len(broken) and broken[-1] >= losses.last_step:
            return Level.BROKEN
        if self.why_unknown:
            return Level.UNKNOWN
        # Dropout and augmentation raise the training loss, so a better validation counts.
        last, best = losses.held_out_scores
        least = np.fmin(losses.score.least_share, last.share)
        if least < limits.poor_share:
            return Level.FITTED if self._share <= limits.fitted_share else Level.FAIR
        # A gain that validation does not share is learning by heart.
        if np.fmax(least, best.share) >= limits.unlearnt_share:
            return Level.NONE
        head = losses.score.head
        if head and head.gives_one_answer and self._share >= limits.unlearnt_share:
            return Level.NONE  # few labels leave the baseline in doubt, but this does not
        return Level.SLIGHT if least >= FAR_OFF else Level.POOR

    @functools.cached_property
    def trend(self) -> Trend:
        """From the third quarter of the run to the last."""
        losses = self.case.losses
        late = losses.during(losses.trained, 0.5)
        third, last = losses.during(losses.trained, 0.5, 0.75), losses.during(losses.trained, 0.75)
        if min(len(third), len(last)) < 2:
            return Trend.UNKNOWN
        # Differences between neighbours measure the noise and leave the trend out.
        error = np.std(np.diff(late)) / np.sqrt(2) * np.sqrt(1 / len(third) + 1 / len(last))
        fall, size = third.mean() - last.mean(), abs(last.mean())
        if fall > max(2 * error, _LEAST_PACE * size):
            return Trend.FALLING if fall >= _STEADY_PACE * size else Trend.CREEPING
        return Trend.SETTLED if fall < _STEADY_PACE * size else Trend.UNKNOWN

    @property
    def is_short(self) -> bool:
        return self.case.losses.length < self.case.limits.fair_trial_steps

    @functools.cached_property
    def why_unknown(self) -> str:
        """Empty where the level can be told."""
        losses, head = self.case.losses, self.case.losses.score.head
        if self.case.is_evaluation:
            return "it is an evaluation, and is only checked for NaN and infinity"
        if self.game:
            return f"its loss may not be meant to fall, since {self.game}"
        if math.isnan(losses.score.share):
            if not head:
                return "no labels are on record" if losses.curve else "no total loss is on record"
            if head.labels.low == head.labels.high:
                return f"every label is {head.labels.low:g}"
            return "it is not known what loss a constant prediction would have"
        if losses.score.loss < 0:
            return "a cross-entropy below zero has no meaning"
        is_early = self.is_short and not losses.last_step >= losses.planned_step
        if is_early and self._share >= _UNDERFIT:
            return f"it is too early, after {self._steps}"
        return ""

    @functools.cached_property
    def game(self) -> str:
        """Why this seems to be a GAN or reinforcement learning; empty if it does not."""
        losses = self.case.losses
        has_players = len(rows_of_part(self.case.evidence, task.OPTIMIZER)) > 1
        for head in losses.heads:
            labels, is_loop = head.labels, not losses.has_epochs
            if len(losses.heads) > 1 and labels.low == labels.high:
                return "one of its losses has constant labels, as in a GAN"
            if has_players and head.loss in task.BINARY and abs(losses.score.share - 1) < _UNDERFIT:
                return "several optimizers share a two-class loss near chance, as in a GAN"
            if head.loss in task.CATEGORICAL and labels.low < 0 and not labels.is_whole_numbers:
                return "its labels look like actions times their advantages"
            if is_loop and (labels.part(task.WEIGHT) or not losses.is_minimised(head)):
                return "its loop weighs the examples, perhaps by rewards"
            if is_loop and not head.is_classifier and _drifts(head):
                return "its targets drift, as in reinforcement learning"
        return ""

    @property
    def _share(self) -> float:
        losses = self.case.losses
        return float(np.fmin(losses.score.share, losses.held_out_scores[0].share))

    @property
    def _is_far_off(self) -> bool:
        """For a loss without a baseline: whether the outputs are plainly unlike the labels."""
        losses, first = self.case.losses, self.case.first_loss
        if not (head := losses.score.head) or not head.misfit >= FAR_OFF:
            return False
        # Margins and distances are unlike their labels too, but they vary and cut the loss.
        is_constant = head.last_outputs.spread < LITTLE * head.labels.whole.spread
        return bool(is_constant or losses.at_end(losses.curve) > first - abs(first) / 2)

    @functools.cached_property
    def _is_accurate(self) -> bool:
        """Whether the accuracy has come `poor_share` of the way from the commonest class to 1."""
        accuracy, heads = self.case.evidence.curves[ACCURACY].values, self.case.losses.heads
        if not len(accuracy) or len(heads) != 1 or not heads[0].is_classifier:
            return False
        shares, binary = heads[0].labels.features.mean, heads[0].loss in task.BINARY
        guess = np.maximum(shares, 1 - shares).mean() if binary else shares.max()
        return bool(guess < 1 and accuracy[-1] - guess >= self.case.limits.poor_share * (1 - guess))

    @property
    def _steps(self) -> str:
        losses = self.case.losses
        planned = losses.planned_step - losses.first_step + 1
        steps = f"{losses.length} of {planned:.0f}" if planned > losses.length else losses.length
        steps = f"{steps} step{'s' * (steps != 1)}{' of this segment' * bool(self.case.before)}"
        return steps if self.case.evidence.curves[tags.LOSS_MEAN] else f"{steps} or more"

    @functools.cached_property
    def doubts(self) -> str:
        """Sentences on what the level leaves out."""
        losses, passes = self.case.losses, self.case.evidence.curves[VALIDATION_LOSS].values
        unjudged = [s.head.name for s in losses.scores if s.head and math.isnan(s.share)]
        text = f" The output {listing(unjudged)} could not be judged." if unjudged else ""
        if "fails_unweighted" in self._facts:
            text += (
                f" It does badly with a {_against('validation', losses.last_pass)}. Sample or "
                "class weights can cause that, since only one of the two sets has them."
            )
        is_finite = np.isfinite(passes[-1:]).all()
        return text if is_finite else f"{text} The last validation loss is not finite."

    def __str__(self) -> str:
        """A sentence or two, with the numbers that the level rests on."""
        losses, level = self.case.losses, self.level
        if level is Level.BROKEN:
            return f"{'It' if self.case.is_evaluation else 'Training'} ends in NaN or infinity."
        if level is Level.UNKNOWN:
            return f"The run could not be judged: {self.why_unknown}.{self._course}"
        own, held_out = losses.score, losses.held_out_scores[0]
        verdict = {Level.NONE: "did not learn", Level.SLIGHT: "hardly learnt"}.get(level)
        verdict = verdict or ("learnt little" if level is Level.POOR else "learnt")
        numbers = [_against("training", own)]
        if held_out.share >= 0:
            is_apart = abs(held_out.share - own.share) >= self.case.limits.worse_share
            numbers = [_against("validation", held_out), *(numbers if is_apart else ())]
        if "wide_gap" in self._facts and level < Level.NONE:
            verdict += " of" if level is Level.POOR else ""
            verdict += " its training data, and does worse in validation"
            if not held_out.share >= 0:
                numbers.append(f"validation loss {losses.held_out.values[-1]:.3g}")
        if self._is_accurate and level >= Level.POOR:
            verdict = "has a high loss, although most of its answers are right"
            numbers.append(f"accuracy {self.case.evidence.curves[ACCURACY].values[-1]:.0%}")
        which = f" (going by the output {own.head.name})" if own.head and losses.heads[1:] else ""
        if own.head and not losses.is_as_reported(own.head):
            which = f" (going by the mean {own.head.loss} inside its loss)"
        trend = self.trend.value if "underfit" in self._facts else ""
        text = f"In {self._steps} the model {verdict}{which}: {'; '.join(numbers)}."
        return text + trend + self.doubts

    @property
    def _course(self) -> str:
        losses, head = self.case.losses, self.case.losses.score.head
        if self.case.is_evaluation or len(self.case.loss.steps) < 2:
            return ""
        first, last = self.case.first_loss, losses.at_end(losses.curve)
        which = " of single batches" if losses.curve.tag == tags.LOSS else ""
        text = f" The loss{which} went from {first:.3g} to {last:.3g}"
        if head and "poor" in self._facts:
            outputs, labels = head.last_outputs, head.labels.whole
            text += (
                f", and the outputs are {outputs.value:.3g} +/- {outputs.spread:.2g}, for labels "
                f"of {labels.value:.3g} +/- {labels.spread:.2g}"
            )
        return f"{text}."


def holds(condition: str, facts: Collection[str]) -> bool:
    return any(all(name in facts for name in way.split("&")) for way in condition.split("|"))


def _against(phase: str, score: Score) -> str:
    loss, baseline = (f"{x:#.3g}".rstrip(".") for x in (score.loss, score.baseline))
    rival = "a constant prediction" if score.head else "a guess"
    return f"{phase} loss {loss}, against {baseline} for {rival}"


def _drifts(head: Head) -> bool:
    """Whether the later labels have left the earlier ones' mean by half their spread, or more."""
    labels = head.labels.features.usual
    half = len(labels.steps) // 2
    early, late = labels.where(slice(half)), labels.where(slice(half + half // 2, None))
    return bool(half) and abs(late.value - early.value) >= early.spread / 2
