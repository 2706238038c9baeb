"""All that a finding may tell the user to do. The table of causes chooses by these names.

A *fix* is a change that the evidence supports. A *next step* is how to get the evidence.
"""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

USUAL_RATIO = 1e-3  # an update over its weight
_BEARABLE_RATIO = 0.05
_CULPRITS = "a log, a square root, a division or an overflow"


@dataclasses.dataclass(frozen=True)
class Change:
    """A fix as data, for a program that applies it."""

    action: str  # its name in FIXES
    arguments: Mapping[str, Any]

    @property
    def sentence(self) -> str:
        return FIXES[self.action].format_map(self.arguments)


FIXES = {
    "use_classes": "If the labels are classes, use a softmax over {classes:.0f} units with "
    "sparse_categorical_crossentropy; if amounts, one linear unit with mean_squared_error.",
    "use_amounts": "Use one linear unit with mean_squared_error.",
    "use_linear_loss": "Use a linear output with mean_squared_error.",
    "use_linear": "Use a linear output.",
    "use_sigmoid": "Use a sigmoid.",
    "use_two_classes": "Use a sigmoid with binary_crossentropy.",
    "use_several": "For labels that can hold together, use a sigmoid with binary_crossentropy.",
    "use_probabilities": "Use a {function} as the last activation.",
    "use_loss": "Use {wanted}.",
    "remove_function": "Remove the {function} of {layer}.",
    "set_units": "Give {layer} {units:.0f} unit{plural}.",
    "flatten": "Flatten or pool ahead of the last layer, to give it the labels' shape.",
    "move_dropout": "Move the dropout ahead of the last layer.",
    "map_labels": "Map the labels {label_min:.3g} and {label_max:.3g} to 0 and 1.",
    "squeeze_labels": "Scale the labels to between 0 and 1.",
    "clip_labels": "Clip the labels to between 0 and 1.",
    "shift_labels": "Subtract {label_min:.0f} from the labels.",
    "ignore_class": "Number the classes from 0, or pass ignore_class={label_min:.0f}.",
    "number_from_zero": "Number the classes from 0 before they are coded.",
    "divide_pixels": "Divide the input by 255.",
    "scale_inputs": "Standardise each feature, with a Normalization layer or ahead of the model.",
    "remove_layer": "Scale it only once: remove {layer}.",
    "scale_targets": "Standardise the targets, and scale the predictions back.",
    "shuffle": "Shuffle all the data before batching.",
    "shuffle_first": "Shuffle the data before it is split: validation_split takes its end.",
    "prepare_alike": "Prepare both in the same way, and split them at random.",
    "weaken_penalty": "Make the regularisers {factor:g} times weaker.",
    "weaken_decay": "Make the weight decay {factor:g} times weaker.",
    "unfreeze": "Unfreeze some layers, and compile again.",
    "lower_dropout": "Lower the dropout rate to 0.2.",
    "use_relu": "Use relu in the hidden layers, with a matching initialiser (he_normal).",
    "add_activations": "Give the hidden layers an activation, such as relu.",
    "lower_momentum": "Lower the momentum of batch normalisation to 0.9, or keep it frozen while "
    "you fine-tune.",
    "larger_batches": "Use larger batches, or LayerNormalization.",
    "freeze_norms": "Keep those layers frozen, with trainable = False.",
    "use_float32": "Compute that part in float32, or use bfloat16.",
    "scale_loss": "Scale the loss up with a LossScaleOptimizer, or use bfloat16.",
    "scale_branch": "Scale the branch down, or start its last layer at zero.",
    "start_smaller": "Initialise with a smaller scale (he_normal for relu).",
    "start_larger": "Initialise with a larger scale (he_normal for relu).",
    "start_random": "Give the layers a random initialiser.",
    "lower_rate": "Lower the learning rate{now} {factor:g} times.",
    "slow_segment": "Lower the learning rate{now} {factor:g} times for this segment.",
    "raise_rate": "Raise the learning rate{now} {factor:g} times.",
    "slow_schedule": "Make the schedule decay more slowly: it counts steps, not epochs.",
    "lower_epsilon": "Lower epsilon, or scale the loss up.",
    "pair_shapes": "Give the labels and the output the same shape before they are compared.",
    "turn_loss": "Minimise the negative of this loss, or 1 minus it.",
    "number_alike": "Number the classes as they were numbered when the model was trained.",
    "remove_column": "Take {where} out of the inputs: it will not be known when you predict.",
    "make_causal": "Let each position see only earlier ones: use_causal_mask=True, "
    "padding='causal', and no Bidirectional.",
    "shift_tokens": "Shift the labels by one: give the model tokens[:, :-1], and tokens[:, 1:] "
    "as labels.",
    "move_on": "Unless one batch is all of the data, make the generator move on to the next.",
    "split_first": "Validate on examples that training never gets: split before you copy or "
    "resample.",
    "mask_padding": "Pass mask_zero=True to the Embedding, or add a Masking layer, or pad in "
    "front.",
    "report_error": "Report an error in its place, such as metrics=['mae'].",
    "mask_labels": "Pass mask_zero=True to the Embedding, and the accuracy as weighted_metrics.",
    "add_positions": "If the order matters, add a position embedding.",
    "update_copy": "If that copy is to follow the trained weights, update it as training goes on.",
    "load_weights": "Load trained weights into those layers, or unfreeze them.",
    "turn_weights": "Give the rare class the larger class weight.",
    "weigh_classes": "Give class {rare_class:.0f} more weight with class_weight, or resample it.",
    "set_rate": "Set the learning rate to {learning_rate:.2g}.",
    "clip": "Clip the gradient, with global_clipnorm=1.",
    "stop_early": "Stop at step {best_step:.0f}, with EarlyStopping(restore_best_weights=True).",
}
RATE_CHANGES = {"raise_rate": 1, "lower_rate": -1, "slow_segment": -1}  # each one's direction

TRY_IT = (
    "Next, run tfs.check(model, x, y): it tests whether the model can fit one batch, whether the "
    "inputs help, and which learning rates work."
)
NEXT_STEPS = {
    "bad_input": "Look at that batch and the input pipeline.",
    "non_finite/weight": "Look at the initialiser, the checkpoint, and whatever assigns to it.",
    "non_finite/layer": f"Look for {_CULPRITS} in it, or just ahead of it.",
    "non_finite/float16": "float16 ends at 65504, so try that layer in float32.",
    "non_finite/loss": f"Look at that batch's labels and weights, and for {_CULPRITS} in the loss.",
    "non_finite/backward": "Look there for a square root, norm, log or division at zero, also "
    "under tf.where.",
    "non_finite/update": "Look at the learning rate, the optimizer's epsilon, clipping and weight "
    "constraints.",
    "non_finite/state": "Look for a huge value in the batches up to that step, or in the "
    "checkpoint that was loaded. The variable does not recover: restore it or start again.",
    "non_finite/unplaced": "Record with flight_recorder=True to get the step and the layer.",
    "harmless": "",
    "scale_follows_nan": "",
    "gradient_none": "Look for a stop_gradient, or an output that the loss does not use.",
    "gradient_zero": "Look after it for a factor of zero, a mask, a rounding or dead units. "
    "A recurrent kernel gets none from sequences of one step.",
    "wild_input": "Look at that batch and the input pipeline.",
    "jump": "A bad batch fits, and so does a learning rate at its limit. Look at that batch; if it "
    "is sound, try clipping the gradient.",
    "rate_jump": "Look at the schedule.",
    "racing_block": "Look for a learning rate of that block's own.",
    "lagging_layer": "Look for a learning rate of that layer's own.",
    "tiny_gradients": "Either the model has converged, or the loss is scaled down.",
    "activations_grow": "Try a learning rate 10 times lower, to see whether the steps cause it.",
    "dead_units": "Large steps can do that, and so can a negative bias. Look at the layer's bias, "
    "and try a learning rate 10 times lower.",
    "saturation": "Look at the size of its inputs and of its initial weights.",
    "gradient_falls": "Look at that layer for what shrinks the gradient.",
    "gradient_fades": "Look for outputs that are stuck at a limit or a clip.",
    "gradient_rises": "Look at that layer for large weights, or a division by a small number.",
    "gradient_grows": "Try a learning rate 10 times lower, to see whether the steps cause it.",
    "quick_fit": "Either the validation labels are out of order or numbered otherwise, or the "
    "model sees too few different examples. Look at some examples of both.",
    "setback": "The logs do not show why. Try this segment with the earlier data, and with a "
    "learning rate 100 times lower.",
    "constant_labels": "Look at how the labels are made: a threshold, a cast or a folder's name.",
    "relabelled": "Look for a shuffle that treats the inputs and the labels apart.",
    "blank_labels": "Look at some with examples=4. A cast or a threshold may have erased them.",
    "mixes_examples": "Look there for a reshape, a transpose or a sum over the first axis, or for "
    "a training=True that is fixed.",
    "no_effect": "Look at where that input goes: another one may have been used twice.",
    "same_output": "The loss is low all the same. Look for a term that rewards it, such as mining "
    "only the hardest pairs, or a heavy KL weight.",
    "other_accuracy": "Name the metric that you mean, such as categorical_accuracy, and give it "
    "the loss's mask.",
    "far_above": "Either the model learns by heart, or the sets differ. A random split would tell.",
    "validate": "Validation data would tell them apart.",
    "add_hidden_layer": "Either the task is not linear, or the inputs do not tell the labels. A "
    "run with a hidden layer would tell.",
    "too_short": "So few steps show little: only a longer run would tell whether it can learn.",
    "still_falling": "It may only need more steps, or something may hold it back. A run three "
    "times as long would tell.",
    "unmoved": "That is no fault if the model was trained before, or the loss need not fall.",
    "by_heart": "It only learns its training data by heart. The examples may be too few, the "
    "inputs may not tell the labels, or x and y were shuffled separately. Look at some pairs.",
    "result": "The logs do not show why. The inputs may not predict the labels any better.",
}

# What it means that a rule has run and found nothing.
_ABSENT = {
    "input_scale": "unscaled inputs",
    "data_order": "sorted batches",
    "dead_units": "dead units",
    "saturation": "saturated units",
    "vanishing_gradient": "gradients that vanish with depth",
    "update_too_large": "steps that overwrite the weights",
}


def _decades(factor: float, least: int, most: float) -> float:
    return float(10 ** np.clip(np.nan_to_num(np.ceil(np.log10(factor) - 0.01)), least, most))


def _higher(facts: Mapping[str, Any]) -> float:
    """The factor that gives usual updates, or enough progress; up to a learning rate of 1."""
    room = np.nan_to_num(np.floor(0.01 - np.log10(facts["learning_rate"])), nan=3)
    needed = facts.get("runs", np.divide(USUAL_RATIO, facts["update_ratio"]))
    return _decades(needed, 1, np.clip(room, 1, 2 if "runs" in facts else 9))


_FACTORS: dict[str, Callable[[Mapping[str, Any]], float]] = {
    "lower_rate": lambda facts: _decades(facts["update_ratio"] / _BEARABLE_RATIO, 1, 3),
    "raise_rate": _higher,
    "weaken_penalty": lambda facts: _decades(10 * facts.get("ratio", 1), 2, 9),
}


def change(action: str, facts: Mapping[str, Any]) -> Change | None:
    """None where `action` names a next step."""
    if action not in FIXES:
        return None
    rate, arguments = facts.get("learning_rate", math.nan), dict(facts)
    arguments["now"] = "" if math.isnan(rate) else f" (now {rate:.2g})"
    arguments["plural"] = "" if facts.get("units") == 1 else "s"
    arguments["factor"] = _FACTORS[action](facts) if action in _FACTORS else 100
    return Change(action, arguments)


def experiment(change: Change, rivals: Sequence[str]) -> str:
    """Offers a change as an experiment, where the evidence does not support it yet."""
    doubt = "The logs do not prove that this is the cause."
    if rivals:
        doubt = f"The logs fit {' and '.join(rivals)} just as well."
    first, rest = change.sentence[0], change.sentence[1:]
    return f"{doubt} To find out, change only this: {first.lower()}{rest}"


def ruled_out(rules: Collection[str]) -> str:
    absent = ", ".join(words for rule, words in _ABSENT.items() if rule in rules)
    return absent and f"Ruled out: {absent}."
