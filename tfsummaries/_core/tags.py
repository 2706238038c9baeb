"""What the name of a run or of a tag means, whoever wrote it."""

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence

from tfsummaries._core.schema import FLOW_KINDS

TRAIN, VALIDATION, TEST = "train", "validation", "test"
PHASES = frozenset({TRAIN, VALIDATION, TEST})

# Stock scalars that a monitor writes.
LOSS = "loss"
GRADIENT_NORM = "gradient_norm"
LEARNING_RATE = "learning_rate"
LOSS_SCALE = "loss_scale"
SKIPPED_STEP = "skipped_step"  # 1 where loss scaling dropped the step, else 0
ACCUMULATION_STEP = "accumulation_step"  # 1 where the gradient was only accumulated, else 0
CLIPPED = "clipped"  # 1 where the optimizer clipped the gradient, else 0
OPTIMIZER_SCALARS = (LEARNING_RATE, LOSS_SCALE, SKIPPED_STEP, ACCUMULATION_STEP, CLIPPED)
# With several losses, the first two get the name of the output behind them.
TASK_LOSS = "task/loss"  # the mean loss on the data, without any penalty
TASK_BASELINE = "task/baseline"  # the same for the best constant prediction
TASK_PENALTY = "task/penalty"
EPOCH = "epoch"  # epochs completed
EPOCH_MEAN = "epoch/"  # ahead of a metric's name: its mean over an epoch
MEAN = "_mean"  # behind a loss's name: its mean in training, since this tag's last point
LOSS_MEAN = LOSS + MEAN
# 1 where a later segment begins, 0 where a restored run carries on. The reader derives it from a
# run's changes; the files of earlier releases hold it.
SEGMENT = "segment"
STOPPED = "stopped"  # 1 at the last step of a `fit` that a callback has ended
# At the step after which the weights or the loss were first not finite.
NON_FINITE = "non_finite/"
NON_FINITE_STEPS = f"{NON_FINITE}steps"  # how many ran since the last look: 1, except in groups
NON_FINITE_LOSS = f"{NON_FINITE}loss"  # a loop's, or Keras' running mean; 0 where it is not known
NON_FINITE_WEIGHT = f"{NON_FINITE}weight/"  # ahead of the last such weight: their number
NON_FINITE_DATA = f"{NON_FINITE}data/"  # ahead of each array of the batch: its count of them
TRIAL = "trial/"  # ahead of each result of `check`'s trials: see docs/format.md
SKIPPED_SO_FAR = "skipped_so_far"  # steps that loss scaling has dropped, up to and with this one
NEW_MODEL = "new_model"  # supersedes all that monitors wrote to this run before
# TensorBoard's HParams tab finds a model's settings under this tag, and metrics in the same run.
HPARAMS_SESSION = "_hparams_/session_start_info"
SETTINGS = "_hparams_/tfsummaries"  # the same record, under a tag that the HParams tab passes over
HPARAMS_COPY = "hparams/"  # ahead of `<run>/<metric>`: an evaluation's result, copied for that tab

# What other writers call those scalars, best first.
_OTHER_NAMES = {
    LOSS: (
        r"train(ing)?/batch_loss",
        r"(train(ing)?|batch|total)[_/ ]loss([_/ ](step|batch))?",
        r"loss(es)?[_/ ](loss_)?(train(ing)?|total)",
        r"(epoch[_/]|train[_/])?loss(_epoch)?|cross_entropy(_1)?",
    ),
    GRADIENT_NORM: (
        r"(.+/)?(global_)?grad(ient)?[_-]norm(_total)?|grad_2(\.0)?_norm_total(_step)?",
        r"l2_norm/grad/global|grad/norm/total",
    ),
    LEARNING_RATE: (r"(.+[_/])?(learning_rate|lr)(-\w+)?",),
    LOSS_SCALE: (r"(.+/)?(loss|grad)[_-]scale",),
}
USUAL_SCALARS = tuple(_OTHER_NAMES)

# Any other tag goes by its words. It needs one of the first set, and none of the second.
_NOT_OF_TRAINING = "val valid validation eval evaluation test dev best hparams vs"
_NO_LOSS = (
    f"{_NOT_OF_TRAINING} task trial time ppl std var norm grad gradient count ratio "
    "scale scaler scaling weight weights coef lambda reg regularization penalty"
)
# The loss of one player of a GAN or an agent may rise while all is well.
_PLAYERS = "d g disc discriminator gen generator adv adversarial critic actor policy value"
_WORDS = {
    LOSS: ("loss losses", f"{_NO_LOSS} {_PLAYERS}"),
    LEARNING_RATE: (
        "lr lrs",
        f"{_NOT_OF_TRAINING} trial momentum decay scale multiplier ratio initial base min max loss",
    ),
}
# Tags are ranked by their number of extra words, such as `box` in `box_loss`. These do not count.
_PLAIN_WORDS = (
    "train training learning total global overall main lm metrics batch step avg mean current"
)
_PHASE_WORDS = {
    **dict.fromkeys((TRAIN, "training"), TRAIN),
    **dict.fromkeys((VALIDATION, "val", "valid", "eval", "evaluation"), VALIDATION),
    TEST: TEST,
}
_WORD = f"({'|'.join(_PHASE_WORDS)})"
_FOLDER_PHASE = re.compile(rf"(?:^|/){_WORD}$", re.IGNORECASE)
_SUFFIX_PHASE = re.compile(rf"(?:^|[/_]){_WORD}$", re.IGNORECASE)
_TAG_PHASE = re.compile(rf"(?:^|(?<=^epoch[/_])){_WORD}[/_]|[/_]{_WORD}$", re.IGNORECASE)
_TRAINING_KINDS = frozenset({"gradient", "update", "activation_gradient"})


def norm_tag(kind: str, block: str | None = None) -> str:
    """The stock scalar that holds the L2 norm of a block, or of the whole model."""
    return f"{kind}_norm" if block is None else f"{kind}_norm/{block}"


def is_block_norm(tag: str) -> bool:
    return tag.startswith(tuple(norm_tag(kind, "") for kind in FLOW_KINDS))


def histogram_tag(kind: str, name: str) -> str:
    return f"{kind}/{name}"


def optimizer_tag(tag: str, optimizer: str) -> str:
    """With several optimizers at work, each one's scalars get its name behind them."""
    return f"{tag}/{optimizer}"


def is_optimizer_tag(tag: str, base: str) -> bool:
    """Whether this is the scalar `base`, of the only optimizer or of one among several."""
    return tag == base or tag.startswith(optimizer_tag(base, ""))


def is_housekeeping(tag: str) -> bool:
    """Whether a scalar tells how training runs, and not how well the model does."""
    if tag.endswith("_norm") or is_marker(tag):
        return True
    return any(is_optimizer_tag(tag, base) for base in OPTIMIZER_SCALARS)


def names_a_loss(name: str) -> bool:
    """Whether a name in Keras' logs is that of a loss: `loss`, `d_loss`, but not `loss_scale`."""
    words = _words(name)
    return bool(words & {"loss", "losses"}) and not words & {"scale", "weight", "weights"}


def dense_curves(tags: Collection[str]) -> dict[str, str]:
    """The tag of each loss's dense curve, by the name of the loss."""
    ends = {tag.removesuffix(MEAN): tag for tag in tags if tag.endswith(MEAN)}
    return {
        name: tag
        for name, tag in ends.items()
        if name == LOSS or (name in tags and names_a_loss(name))
    }


def is_marker(tag: str) -> bool:
    """Whether a scalar is there for a program to read, and is no curve to draw."""
    return tag in (SEGMENT, STOPPED, NEW_MODEL, SKIPPED_SO_FAR) or tag.startswith(
        (HPARAMS_COPY, NON_FINITE, TRIAL)
    )


def segment_starts(steps: Iterable[int], values: Iterable[float]) -> list[int]:
    """The first step of each segment but the first, from the points of `SEGMENT`."""
    return [int(step) for step, value in zip(steps, values, strict=True) if value == 1]


def usual_tags(scalar: str, tags: Sequence[str]) -> list[str]:
    """Those of `tags` that can be a stock scalar such as `LOSS`, best first.

    `loss/train/total` comes before `train/box_loss`, and `val/loss` not at all.
    """
    others = _other_words(tags, *_WORDS.get(scalar, ("", "")))
    ranked = sorted(others, key=lambda tag: (others[tag], "total" not in tag.lower()))
    return list(dict.fromkeys([*_by_name(scalar, tags), *ranked]))


def loss_parts(tags: Sequence[str]) -> list[str]:
    """The terms of a loss, or the losses of a game's players, where no total was logged."""
    dense = dense_curves(tags).values()
    others = _other_words([tag for tag in tags if tag not in dense], _WORDS[LOSS][0], _NO_LOSS)
    return list(others) if all(others.values()) and not _by_name(LOSS, tags) else []


def _by_name(scalar: str, tags: Sequence[str]) -> list[str]:
    patterns = (scalar, *_OTHER_NAMES.get(scalar, ()))
    return [tag for pattern in patterns for tag in tags if re.fullmatch(pattern, tag, re.I)]


def _other_words(tags: Sequence[str], needed: str, barred: str) -> dict[str, int]:
    """The tags with a needed word and no barred one, each with its number of further words."""
    wanted, unwanted, found = set(needed.split()), set(barred.split()), {}
    for tag in tags if wanted else ():
        words = _words(tag)
        if words & wanted and not words & unwanted:
            found[tag] = len(words.difference(wanted, _PLAIN_WORDS.split()))
    return found


def _words(tag: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?:(?<=batch)|(?<=train))(?=loss)", " ", tag).lower()
    return set(re.findall("[a-z]+", re.sub(r"learning[ _-]?rate", " lr ", spaced)))


def same_loss(tag: str, others: Iterable[str]) -> str:
    """The first of `others` that is this loss in another phase: `val_box_loss` for `box_loss`."""
    common = {*_PLAIN_WORDS.split(), *_PHASE_WORDS, *_WORDS[LOSS][0].split(), EPOCH}
    return next((o for o in others if tag and _words(o) - common == _words(tag) - common), "")


def split_run(name: str) -> tuple[str, str]:
    """Experiment and phase: `a/val` gives `("a", "validation")`, and `a` gives `("a", "")`."""
    return _split(_FOLDER_PHASE, "" if name == "." else name)


def split_tag(tag: str) -> tuple[str, str]:
    """Metric and phase: `val_loss` gives `("loss", "validation")`."""
    return _split(_TAG_PHASE, tag)


def validation_losses(tags: Sequence[str]) -> list[str]:
    """The tags of a writer that keeps its validation losses in the training run, best first."""
    split = {tag: split_tag(tag) for tag in tags}
    by_metric = {metric: tag for tag, (metric, phase) in split.items() if phase == VALIDATION}
    return [by_metric[metric] for metric in usual_tags(LOSS, list(by_metric))]


def validation_loss(tags: Sequence[str]) -> str:
    return next(iter(validation_losses(tags)), "")


def validation_run(name: str, names: Iterable[str]) -> str | None:
    """The run among `names` that validates the experiment of the run `name`."""
    wanted = split_run(name)[0], VALIDATION
    return next((other for other in names if split_run(other) == wanted), None)


def training_run(name: str, names: Collection[str], kinds: Collection[str]) -> str | None:
    """The run among `names` whose model the run `name`, which holds `kinds`, evaluates.

    An evaluation stream can have any name, so every run beside a training run counts, unless it
    shows training of its own.
    """
    if _shows_training(name, kinds):
        return None
    training = (other for other in names if split_run(other)[1] == TRAIN)
    return next((o for o in training if posixpath.dirname(o) == posixpath.dirname(name)), None)


def is_evaluation(name: str, names: Collection[str], kinds: Collection[str]) -> bool:
    """Whether a run evaluates a model: by `training_run`, or else by a name such as `a_val`."""
    named = _split(_SUFFIX_PHASE, name)[1] in (VALIDATION, TEST)
    return bool(named or training_run(name, names, kinds)) and not _shows_training(name, kinds)


def _shows_training(name: str, kinds: Collection[str]) -> bool:
    return split_run(name)[1] == TRAIN or not _TRAINING_KINDS.isdisjoint(kinds)


def _split(pattern: re.Pattern[str], text: str) -> tuple[str, str]:
    if (match := pattern.search(text)) is None:
        return text, ""
    word = match[match.lastindex or 0].lower()
    return text[: match.start()] + text[match.end() :], _PHASE_WORDS.get(word, "")
