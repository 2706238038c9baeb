"""Conditions that are easiest to state as numbers: float16, residual paths, masks, wiring."""

import numpy as np
import pytest
from support.synthetic import Writer, path_row

import tfsummaries as tfs
from tfsummaries._core.schema import Row

NOISE = np.random.default_rng(0).normal(size=(32, 16))
LAYERS = ("fc0", "fc1", "fc2", "head")


def layer(name, **fields):
    return Row(name, name, name, **{"dtype": "float32", "layer_type": "Dense"} | fields)


def healthy(step, dtype="float32"):
    """The tensors and scalars of one step, for a test to alter."""
    tensors = {
        "activation": {layer(name, dtype=dtype): NOISE for name in LAYERS},
        "activation_gradient": {layer(name, dtype=dtype): NOISE * 1e-2 for name in LAYERS},
        "weight": {f"{name}/kernel": NOISE * 0.1 for name in LAYERS},
        "gradient": {f"{name}/kernel": NOISE * 1e-2 for name in LAYERS},
        "update": {f"{name}/kernel": NOISE * 1e-4 for name in LAYERS},
    }
    return {"tensors": tensors, "scalars": {"loss": 2 - step / 100}}


def findings(folder, alter, steps=range(20), dtype="float32", severities=("error", "warning")):
    with Writer(folder) as writer:
        for step in steps:
            record = healthy(step, dtype)
            alter(step, record["tensors"], record["scalars"], record)
            writer.record(step, **record)
    return [finding for finding in tfs.diagnose(folder) if finding.severity in severities]


def summary(found):
    return [(finding.rule, finding.block, finding.step) for finding in found]


def overflow(tensors, scalars, scale, names=LAYERS[:2]):
    """A step that loss scaling skips."""
    scalars.update(loss_scale=scale, skipped_step=1)
    for name in names:
        tensors["activation_gradient"][layer(name, dtype="float16")] = NOISE * np.inf
        tensors["gradient"][f"{name}/kernel"] = NOISE * np.nan
    tensors["update"] = dict.fromkeys(tensors["update"], NOISE * 0)


def test_occasional_skipped_step_is_healthy(tmp_path):
    def alter(step, tensors, scalars, record):
        scale = 2.0 ** (15 - min(step, 6) - (step > 12))
        scalars.update(loss_scale=scale, skipped_step=0)
        if step < 6 or step in (12, 19):
            overflow(tensors, scalars, scale)

    assert findings(tmp_path, alter, dtype="float16") == []


@pytest.mark.parametrize("steps", [range(30), [0, 1, 2, 4, 8, 16, 32]])
def test_collapsing_loss_scale_names_the_layer_that_overflows(tmp_path, steps):
    def alter(step, tensors, scalars, record):
        scalars.update(loss_scale=2.0**15, skipped_step=0)
        if step >= 4:
            overflow(tensors, scalars, 2.0 ** (19 - step))

    found = findings(tmp_path, alter, steps, "float16")
    assert summary(found) == [("float16_range", "fc2", 4)]
    assert found[0].severity == "error"
    assert found[0].evidence["loss_scale"] == 2.0 ** (19 - steps[-1])


@pytest.mark.parametrize(
    ("number", "rule", "consequence"),
    [(np.inf, "float16_range", "non_finite"), (np.nan, "non_finite", "float16_range")],
)
def test_forward_fault_that_collapses_the_scale(tmp_path, number, rule, consequence):
    def alter(step, tensors, scalars, record):
        scalars.update(loss_scale=2.0**15, skipped_step=0)
        if step >= 4:
            overflow(tensors, scalars, 2.0 ** (19 - step), LAYERS)
            tensors["activation"][layer("fc1", dtype="float16")] = NOISE * number

    found = findings(tmp_path, alter, range(30), "float16")
    assert summary(found) == [(rule, "fc1", 4)]
    assert [finding.rule for finding in found[0].consequences] == [consequence]


@pytest.mark.parametrize(
    ("dtype", "scale", "expected"),
    [("float16", 1, [("float16_range", "head", 0)]), ("float16", 2**15, []), ("bfloat16", 1, [])],
)
def test_underflow_depends_on_the_type_and_the_scale(tmp_path, dtype, scale, expected):
    def alter(step, tensors, scalars, record):
        scalars["loss_scale"] = scale
        signals = tensors["activation_gradient"]
        signals.update(dict.fromkeys(signals, NOISE * 1e-6))

    assert summary(findings(tmp_path, alter, dtype=dtype)) == expected


def test_little_headroom(tmp_path):
    def alter(step, tensors, scalars, record):
        tensors["activation"][layer("fc1", dtype="float16")] = NOISE * 1e4

    found = findings(tmp_path, alter, dtype="float16")
    assert summary(found) == [("float16_range", "fc1", 0)]
    assert found[0].evidence["peak"] == pytest.approx(np.abs(NOISE).max() * 1e4)


@pytest.mark.parametrize("fill", [-3e4, -1e9, -np.inf])
def test_masked_scores_are_healthy(tmp_path, fill):
    def alter(step, tensors, scalars, record):
        tensors["activation"][layer("fc1", dtype="float16")] = np.where(NOISE > 0, NOISE, fill)

    assert findings(tmp_path, alter, dtype="float16") == []


def test_nan_behind_a_mask_is_still_found(tmp_path):
    def alter(step, tensors, scalars, record):
        tensors["activation"][layer("fc0")] = np.where(NOISE > 0, NOISE, -np.inf)
        if step == 15:
            tensors["activation"][layer("fc2")] = NOISE * np.nan

    assert summary(findings(tmp_path, alter)) == [("non_finite", "fc2", 15)]


@pytest.mark.parametrize(
    ("shortcut", "branch", "coefficient", "layer_type", "drowns"),
    [
        (1, 30, 1, "LayerNormalization", True),
        (0.1, 3, 1, "Dense", True),
        (0.1, 3, 50, "LayerNormalization", True),
        (0.03, 1, 1, "LayerNormalization", False),  # small embeddings, a normalised branch
        (1, 3, 1, "Dense", False),
        (1, 0, 1, "Dense", False),
    ],
)
def test_branch_against_shortcut(tmp_path, shortcut, branch, coefficient, layer_type, drowns):
    def alter(step, tensors, scalars, record):
        tensors["activation"][layer("extra", layer_type=layer_type)] = NOISE
        record["paths"] = {
            "activation": {
                path_row("fc1/add", "x", shortcut=True): NOISE * shortcut,
                path_row("fc1/add", "f", coefficient): NOISE * branch,
                path_row("fc1/add", "sum"): NOISE * (branch + shortcut),
            }
        }

    found = findings(tmp_path, alter)
    assert summary(found) == [("residual_imbalance", "fc1", 0)] * drowns
    assert [f.evidence["factor"] for f in found] == [pytest.approx(branch / shortcut)] * drowns


def test_weight_without_a_gradient_shows_in_a_single_step(tmp_path):
    def alter(step, tensors, scalars, record):
        tensors["gradient"]["fc1/kernel"] = np.zeros(0)
        tensors["update"]["fc1/kernel"] = NOISE * 0

    assert summary(findings(tmp_path / "one", alter, [0])) == [("no_gradient", "fc1", 0)]
    (finding,) = findings(tmp_path / "many", alter)
    assert (finding.name, finding.consequences) == ("fc1/kernel", ())


def test_bias_ahead_of_normalisation_is_healthy(tmp_path):
    def alter(step, tensors, scalars, record):
        for kind in ("weight", "gradient", "update"):
            tensors[kind]["fc1/bias"] = np.zeros(16)

    assert findings(tmp_path, alter) == []


def test_accumulation_steps_are_no_small_updates(tmp_path):
    def alter(step, tensors, scalars, record):
        scalars["accumulation_step"] = 1
        tensors["update"] = dict.fromkeys(tensors["update"], NOISE * 0)

    (note,) = findings(tmp_path, alter, [0, 1, 2, 4, 8, 16, 32], severities=("warning", "note"))
    assert note.rule == "not_checked"
    assert "no applied updates for update_too_small, update_too_large" in note.message


@pytest.mark.parametrize(("epsilon", "expected"), [(1e-7, "epsilon"), (1e-12, "learning rate")])
def test_gradient_near_epsilon(tmp_path, epsilon, expected):
    def alter(step, tensors, scalars, record):
        scalars["learning_rate"] = 1e-3 if expected == "epsilon" else 1e-7
        rows = [Row(f"{name}/kernel", name, epsilon=epsilon) for name in LAYERS]
        tensors["gradient"] = dict.fromkeys(rows, NOISE * 1e-11)
        tensors["update"] = dict.fromkeys(tensors["update"], NOISE * 1e-7)

    (finding,) = findings(tmp_path, alter)
    assert summary([finding]) == [("update_too_small", "", 0)]
    assert expected in finding.message


def test_gradient_that_grows_over_time(tmp_path):
    def alter(step, tensors, scalars, record):
        scalars["loss"] = 2 + step / 10
        tensors["gradient"]["fc2/kernel"] = NOISE * 1e-2 * 1.2**step

    (finding,) = findings(tmp_path, alter, range(60))
    # 100 times the norm of four equal tensors at step 2, near enough: 1.2 ** 30 = 237.
    assert summary([finding]) == [("exploding_gradient", "fc2", 30)]


@pytest.mark.parametrize("loss_falls", [False, True])
def test_gradient_that_fades_over_time_is_a_fault_unless_the_loss_fell(tmp_path, loss_falls):
    def alter(step, tensors, scalars, record):
        scalars["loss"] = 1.5 + 0.5 * 0.5 ** (step * loss_falls)
        tensors["gradient"] = dict.fromkeys(tensors["gradient"], NOISE * 0.5**step)

    expected = [] if loss_falls else [("vanishing_gradient", "", 14)]
    assert summary(findings(tmp_path, alter, range(30))) == expected


@pytest.mark.parametrize(("last", "severities"), [(3, []), (15, ["note"]), (40, ["warning"])])
def test_condition_that_passes_is_judged_by_its_length(tmp_path, last, severities):
    def alter(step, tensors, scalars, record):
        del tensors["activation"][layer("fc1")]
        tensors["activation"][layer("fc1", function="relu")] = np.abs(NOISE) * (step > last)

    found = findings(tmp_path, alter, [*range(45), 100], severities=("warning", "note"))
    assert [finding.severity for finding in found if finding.rule == "dead_units"] == severities


def test_loss_on_every_step_and_tensors_on_few(tmp_path):
    def alter(step, tensors, scalars, record):
        if step >= 13:
            scalars["loss"] = np.nan
        if step % 10:
            tensors.clear()

    (finding,) = findings(tmp_path, alter)
    assert (finding.name, finding.step, finding.evidence["earliest_step"]) == ("loss", 13, 11)
    assert "flight_recorder" in finding.message


@pytest.mark.parametrize(("layer_type", "count"), [("Dense", 1), ("BatchNormalization", 0)])
def test_gradient_may_grow_a_little_with_each_batch_normalisation(tmp_path, layer_type, count):
    def alter(step, tensors, scalars, record):
        rows = [layer(f"fc{number}", layer_type=layer_type) for number in range(50)]
        tensors["activation_gradient"] = {
            row: NOISE * 1e-2 * 1.2 ** (49 - number) for number, row in enumerate(rows)
        }

    assert [f.rule for f in findings(tmp_path, alter, [0, 1])] == ["exploding_gradient"] * count


def test_climb_that_begins_below_the_inputs_size(tmp_path):
    def alter(step, tensors, scalars, record):
        sizes = (0.4, 0.15, 1.2, 10, 80, 600)
        tensors["activation"] = {layer(f"fc{n}"): NOISE * size for n, size in enumerate(sizes)}

    assert summary(findings(tmp_path, alter, [0, 1])) == [("exploding_activation", "fc2", 0)]


def test_slow_layer_inside_a_block(tmp_path):
    def alter(step, tensors, scalars, record):
        for kind, size in {"weight": 0.1, "gradient": 1e-2, "update": 1e-9}.items():
            tensors[kind]["fc1/inner/kernel"] = NOISE * size

    (finding,) = findings(tmp_path, alter)
    assert (finding.rule, finding.name) == ("update_too_small", "fc1/inner/kernel")


def test_one_of_two_loss_scales_collapses(tmp_path):
    def alter(step, tensors, scalars, record):
        scalars.update({"loss_scale/g": 2.0**15, "skipped_step/g": 0})
        own = {"loss_scale": 2.0**15, "skipped_step": 0}
        if step >= 4:
            overflow(tensors, own, 2.0 ** (19 - step))
        scalars.update({f"{tag}/d": value for tag, value in own.items()})

    assert summary(findings(tmp_path, alter, range(30), "float16")) == [("float16_range", "fc2", 4)]


def test_the_loss_scales_of_two_optimizers_prevent_underflow(tmp_path):
    def alter(step, tensors, scalars, record):
        scalars.update({"loss_scale/g": 2.0**15, "loss_scale/d": 2.0**14})
        signals = tensors["activation_gradient"]
        signals.update(dict.fromkeys(signals, NOISE * 1e-6))

    assert findings(tmp_path, alter, dtype="float16") == []


def test_one_of_two_rates_jumps(tmp_path):
    def alter(step, tensors, scalars, record):
        scalars.update({"learning_rate/g": 0.1, "learning_rate/d": 1e-4 if step < 10 else 0.1})
        scalars["loss"] = 2 if step < 10 else 5

    (finding,) = findings(tmp_path, alter)
    assert (finding.rule, finding.name, finding.step) == ("update_too_large", "learning_rate/d", 10)


def test_accumulation_steps_of_a_named_optimizer_are_left_out(tmp_path):
    def alter(step, tensors, scalars, record):
        scalars["accumulation_step/d"] = step != 3
        if step != 3:
            tensors["update"] = dict.fromkeys(tensors["update"], NOISE * 1e-9)

    assert findings(tmp_path, alter) == []


def test_one_small_update_on_the_last_record_is_no_slow_layer(tmp_path):
    def alter(step, tensors, scalars, record):
        if step == 319:
            tensors["update"]["fc1/kernel"] = NOISE * 1e-9

    assert findings(tmp_path, alter, [0, 1, 2, 4, 8, 100, 200, 300, 319]) == []


@pytest.mark.parametrize(
    ("sizes", "block"),
    [
        ([0.5, 0.1, 0.05, 1e-3, 2e-5, 4e-7], "u3"),  # an ordinary start, then the fault
        ([0.5, 0.1, 0.02, 4e-3, 8e-4, 2e-4, 1e-10], "u1"),  # lost before the steepest fall
    ],
)
def test_a_fall_is_blamed_on_where_it_begins(tmp_path, sizes, block):
    def alter(step, tensors, scalars, record):
        hidden = {layer(f"u{n}"): NOISE * size for n, size in enumerate(sizes)}
        tensors["activation"] = hidden | {layer("head"): NOISE * sizes[-1]}

    assert summary(findings(tmp_path, alter)) == [("vanishing_activation", block, 0)]


def test_a_layer_that_returns_the_loss_is_no_exploding_activation(tmp_path):
    def alter(step, tensors, scalars, record):
        tensors["activation"][layer("retrieval", shape=())] = np.array([2700.0])

    assert findings(tmp_path, alter) == []
