"""The diagnosis says only what it knows: of the cause, of the fix, and of how the run went."""

import dataclasses
import json

import pytest
from support.numpy_net import Net, at, times
from support.stories import BATCH, Story, among, binary, fitted, normal, regression, stuck
from support.synthetic import Writer

import tfsummaries as tfs
from tfsummaries._cli import main

PIXELS = among(0, 255, width=5)


def shown(findings):
    return " ".join(str(findings).split())


def warnings(findings):
    return [finding for finding in findings if finding.severity != "note"]


def test_a_fix_ends_its_message_and_is_in_the_json(tmp_path, capsys):
    (cause,) = warnings(Story(inputs=PIXELS, share=stuck).findings(tmp_path))
    assert (cause.fix, cause.tried) == ("Divide the input by 255.", False)
    assert cause.message.endswith(cause.fix)
    main(["doctor", str(tmp_path), "--json"])
    printed = json.loads(capsys.readouterr().out)[0]
    assert (printed["fix"], printed["tried"]) == (cause.fix, False)
    assert [(c["rule"], c["fix"]) for c in printed["consequences"]] == [("not_learning", None)]
    assert not any(name.startswith("_") for name in printed)


def test_a_consequence_states_its_facts_and_nothing_more(tmp_path):
    (cause,) = Net(depth=10, function="sigmoid", rate=1e-7).findings(tmp_path)
    assert (cause.rule, "relu" in cause.fix) == ("vanishing_gradient", True)
    (effect,) = cause.consequences
    assert (effect.rule, effect.fix) == ("update_too_small", None)
    assert effect.message.endswith("about 0.001 is usual.")


def test_without_a_cause_it_says_what_is_wrong_what_is_not_and_what_would_tell(tmp_path):
    (finding,) = warnings(Story(share=stuck).findings(tmp_path))
    assert (finding.rule, finding.fix) == ("not_learning", None)
    assert "did not learn: training loss 1.39, against 1.39 for a constant" in finding.message
    assert "Ruled out: unscaled inputs, sorted batches, dead units" in finding.message
    assert "The logs do not show why" in finding.message
    assert "run tfs.check(model, x, y)" in finding.message
    assert "vanish" not in finding.message, "no gradients are on record, so that is not ruled out"


@pytest.mark.parametrize(
    ("update", "fix"), [(1e-4, "Raise the learning rate (now 0.001) 10 times."), (3e-3, None)]
)
def test_a_higher_rate_needs_steps_that_are_measured_to_be_short(tmp_path, update, fix):
    story = Story(share=lambda done: 1 - done / 6, update=update, validation={})
    finding = story.findings(tmp_path)[0]
    assert (finding.rule, finding.fix) == ("undertrained", fix)


def test_two_causes_that_fit_equally_are_both_named(tmp_path):
    story = Story(settings=("from_logits=True",), inputs=PIXELS, share=stuck)
    first, second = warnings(story.findings(tmp_path))
    assert [(f.rule, f.fix) for f in (first, second)] == [
        ("input_scale", None),
        ("output_mismatch", None),
    ]
    assert "fit output_mismatch just as well" in first.message
    assert "fit input_scale just as well" in second.message
    assert first.message.endswith("divide the input by 255.")


def test_a_suspect_yields_to_a_certain_cause(tmp_path):
    found = Story(labels=among(1, 2, 3, 4), inputs=PIXELS, share=stuck).findings(tmp_path)
    assert [(f.rule, f.severity, f.fix) for f in found[:2]] == [
        ("output_mismatch", "warning", "Subtract 1 from the labels."),
        ("input_scale", "note", None),
    ]


def test_one_list_never_has_fixes_that_pull_the_rate_both_ways(tmp_path):
    slow, fast = (
        at("rate", None, range(30), times(1e-8)),
        at("rate", None, range(30, 60), times(99)),
    )
    with Writer(tmp_path / "train") as writer:
        writer.scalars(30, {"segment": 1})
    found = Net(steps=60, tamper=lambda *seen: fast(*seen[:3], slow(*seen))).findings(tmp_path)
    assert {f.rule: f.fix for f in found} == {"update_too_small": None, "update_too_large": None}


@pytest.mark.parametrize("share", [stuck, lambda done: 1 - done / 50, lambda done: 9 - done])
@pytest.mark.parametrize("update", [1e-4, 0.1, 0.5])
def test_the_optimizers_name_changes_nothing(tmp_path, share, update):
    story = Story(share=share, update=update, rate=lambda done: 0.1)
    names = ("Adam", "Lamb", "SGD")
    found = [dataclasses.replace(story, optimizers=(n,)).findings(tmp_path / n) for n in names]
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("task", [Story, regression, binary])
def test_two_optimizers_are_no_game(tmp_path, task):
    story = task(inputs=PIXELS, share=lambda done: 20, optimizers=("Adam", "SGD"))
    assert [f.rule for f in warnings(story.findings(tmp_path))] == ["input_scale"]


def test_the_summary_says_how_it_went_and_what_was_checked(tmp_path):
    found = Story(validation={"share": lambda done: 0.1}).findings(tmp_path)
    for text in (shown(found), found._repr_html_()):
        assert "no problems found" in text
        assert "learnt: validation loss 0.139, against 1.39 for a constant prediction." in text
        assert "Checked: the loss, validation, inputs, labels and outputs, weights, updates" in text


@pytest.mark.parametrize(
    ("story", "reason"),
    [
        (binary(share=stuck, optimizers=("Adam", "Adam2")), "as in a GAN"),
        (Story("custom:mine", function=""), "not known what loss a constant"),
        (Story(share=stuck, steps=30, planned=100), "too early, after 30 of 3000 steps"),
        (Story(share=stuck, steps=30, planned=None), "too early, after 30 steps"),
    ],
    ids=["game", "own_loss", "first_steps", "first_steps_of_a_loop"],
)
def test_unknown_is_not_sound(tmp_path, story, reason):
    found = story.findings(tmp_path)
    assert shown(found).startswith("train: not judged")
    assert reason in shown(found)
    (note,) = found
    assert (note.rule, reason in note.message) == ("not_checked", True)


def test_a_run_that_has_not_learnt_is_not_called_free_of_problems(tmp_path):
    found = Story(share=lambda done: 0.9).findings(tmp_path)
    for text in (shown(found), found._repr_html_()):
        assert "no warnings, but it has hardly learnt" in text
        assert "no problems" not in text


@pytest.mark.parametrize(("planned", "expected"), [(1, ["undertrained"]), (10, [])])
def test_a_run_that_is_on_its_way_is_not_undertrained(tmp_path, planned, expected):
    story = Story(share=lambda done: 1 - done / 2, planned=planned)
    assert [f.rule for f in story.findings(tmp_path) if f.rule != "not_checked"] == expected


@pytest.mark.parametrize(("held_out", "expected"), [("n_loss", ["overfitting"]), ("i_loss", [])])
@pytest.mark.parametrize("folder", ["train", "validation"])
def test_a_loss_is_only_compared_with_itself(tmp_path, folder, held_out, expected):
    with Writer(tmp_path / "train") as train, Writer(tmp_path / folder) as validation:
        for epoch in range(20):
            train.scalars(epoch, {"n_loss": fitted(epoch / 20)})
            tag = held_out if folder == "validation" else f"val_{held_out}"
            validation.scalars(epoch, {tag: fitted(epoch / 20) + epoch / 20})
    assert [f.rule for f in warnings(tfs.diagnose(tmp_path))] == expected


@pytest.mark.parametrize("weighted", [False, True])
def test_a_weighted_loss_is_not_set_against_an_unweighted_one(tmp_path, weighted):
    story = Story(weighted=weighted, lag=0.5, validation={"share": lambda done: 0.7})
    found = story.findings(tmp_path)
    assert [f.rule for f in warnings(found)] == ["batch_norm_lag"] * (not weighted)
    assert ("validation loss" in shown(found)) != weighted


def test_the_baseline_is_the_one_in_the_chart(tmp_path):
    """The stored figures of wide labels are coarser than those that the monitor had."""
    finding = regression(baseline=2.77, share=stuck).findings(tmp_path)[0]
    scalars = tfs.read(tmp_path).table("scalars")
    assert finding.evidence["baseline"] == scalars["value"][scalars["tag"] == "task/baseline"][-1]
    assert "against 2.77 for a constant" in finding.message


@pytest.mark.parametrize("side", ["inputs", "labels"])
def test_one_wild_batch_is_no_fault_of_the_data_as_a_whole(tmp_path, side):
    def wild(rng, done):
        return normal(5 if side == "inputs" else 1, 3000 if done == 0.5 else 1)(rng, done)

    calm = {side: normal(5 if side == "inputs" else 1), "share": lambda done: 0.9}
    story = regression(**{side: wild}, share=lambda done: 0.7, validation=calm)
    rules = {finding.rule for finding in story.findings(tmp_path)}
    assert not rules & {"split_mismatch", "input_scale", "target_scale", "data_order"}


@pytest.mark.parametrize("high", [1.01, 1.05])
def test_a_cross_entropy_far_below_zero_is_blamed_on_the_labels(tmp_path, high):
    def labels(rng, done):
        return rng.choice([0, 1], (BATCH, 1)) + rng.uniform(0, high - 1, (BATCH, 1))

    found = binary(labels=labels, share=lambda done: 1 - 500 * done).findings(tmp_path)
    assert (found[0].rule, found[0].fix) == (
        "output_mismatch",
        "Clip the labels to between 0 and 1.",
    )
    assert found[0].evidence["loss"] < -300
    assert "never negative" in found[0].message
    assert "could not be judged" in shown(found)


def test_a_finding_names_layers_as_the_views_do(tmp_path):
    found = Story(hidden="", alias="encoder", share=stuck).findings(tmp_path)
    assert (found[0].block, found[0].name) == ("fc", "fc")  # what filters and exports go by
    assert found[0].message.startswith("encoder, out follow each other")
    assert "no_nonlinearity in encoder [fc]" in shown(found)


def test_a_bad_validation_beside_weighted_training_is_no_all_clear(tmp_path):
    findings = Story(weighted=True, validation={"share": stuck}).findings(tmp_path)
    assert warnings(findings) == []
    assert "train: no warnings" in shown(findings)
    assert "badly with a validation loss 1.39, against 1.39" in shown(findings)


def test_weights_do_not_hide_validation_inputs_of_another_scale(tmp_path):
    story = Story(weighted=True, validation={"share": stuck, "inputs": normal(5, scale=0.004)})
    (cause,) = warnings(story.findings(tmp_path))
    assert (cause.rule, "Prepare both" in cause.fix) == ("split_mismatch", True)


def test_raw_inputs_behind_a_scaling_layer_are_not_ruled_out(tmp_path):
    story = Story(inputs=normal(5, offset=[6e4, 0, 0, 0, 0]), scaler=1 / 255, share=stuck)
    (finding,) = warnings(story.findings(tmp_path))
    assert "Ruled out: sorted batches" in finding.message


def test_a_validation_loss_that_is_not_finite_is_no_all_clear(tmp_path):
    text = shown(Story(validation={"share": lambda done: float("nan")}).findings(tmp_path))
    assert "train: no warnings" in text
    assert "The last validation loss is not finite." in text
    assert "Training ends" not in text
