"""`plot`, `report`, `diagnose` and `read` as a notebook or a script uses them."""

import html.parser
import io
import pickle

import fsspec
import matplotlib
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from PIL import Image
from support.synthetic import Writer
from support.view_logs import BLOCKS, command, write_experiment

import tfsummaries as tfs
from tfsummaries._core.schema import Row

NAME = "<b>$x$</b>&amp;\x1b[31m"


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return write_experiment(tmp_path_factory.mktemp("logs"), BLOCKS[:3], [0, 4, 10])


def displayed(value):
    """What a kernel sends for a cell's value, by type."""
    return DisplayFormatter().format(value)[0]


def parsed(markup):
    tags, text, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), text.append
    parser.feed(markup)
    return tags, "".join(text)


def test_plot_draws_what_the_command_draws(logs, tmp_path, capsys):
    flags = "--figure profile --kind weight --statistic std --block stage --steps 4: --regroup 2"
    command(capsys, "plot", logs, "-o", tmp_path / "command.svg", *flags.split())
    options = {"kind": "weight", "statistic": "std", "block": "stage", "steps": (4, None)}
    (figure,) = tfs.plot(logs, "profile", regroup=2, output=tmp_path / "function.svg", **options)
    assert (tmp_path / "function.svg").read_bytes() == (tmp_path / "command.svg").read_bytes()
    assert isinstance(figure, matplotlib.figure.Figure) and len(figure.axes[0].lines) == 2


def test_figures_show_in_a_notebook_and_keep_their_look(logs):
    figures = tfs.plot(logs)
    assert parsed(displayed(figures)["text/html"])[0].count("img") == 1
    with matplotlib.rc_context({"text.usetex": True}):
        assert Image.open(io.BytesIO(figures[0]._repr_png_()[0])).width == 7 * 220
    assert "image/png" in displayed(figures[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"figure": "heatmaps"}, "nearest: 'heatmap'"),
        ({"figure": "metrics", "x": "time"}, "'step' or 'epoch'"),
        ({"steps": "1:2"}, "steps must be"),
        ({"run": "trian"}, "nearest: 'train'"),
        ({"figure": "traces", "reference": "."}, "--reference does not apply"),
        ({"output": "f.jpg"}, "end it in .png"),
    ],
)
def test_bad_options_are_named(logs, monkeypatch, options, message):
    monkeypatch.chdir(logs)
    with pytest.raises(ValueError, match=message):
        tfs.plot(logs, **options)


def test_the_report_has_the_findings_of_doctor_and_the_differences(tmp_path, capsys):
    for name, last in (("bad", np.nan), ("good", 1.0)):
        with Writer(tmp_path / name / "train") as writer:
            for step, value in enumerate([1.0, 1.0, last]):
                writer.record(
                    step, {"weight": {"fc/kernel": np.full(4, value)}}, scalars={"loss": 1}
                )
    page = tfs.report(tmp_path / "bad", str(tmp_path / "r.html"), reference=tmp_path / "good")
    text = " ".join(parsed(page.read_text("utf-8"))[1].split())
    findings = tfs.diagnose(tmp_path / "bad")
    assert command(capsys, "doctor", tmp_path / "bad")[1] == f"{findings}\n"
    assert findings and all(finding.message in text for finding in findings)
    assert "bad, against good" in text and "weight in fc, step 2" in text
    assert "weight l2_norm against the reference" in page.read_text("utf-8")


def test_diagnose_chooses_runs_and_reads_other_tags(tmp_path):
    for name in ("a", "b"):
        with Writer(tmp_path / name) as writer:
            for step in range(4):
                writer.scalars(step, {"g/fc1": np.nan if step > 1 else 1.0})
    found = tfs.diagnose(tmp_path, run="b", tag_patterns="gradient:l2_norm:g/(.+)")
    assert {finding.run for finding in found} == {"b"}
    assert (found[0].rule, found[0].name, found[0].step) == ("non_finite", "fc1", 2)


@pytest.mark.parametrize("function", ["diagnose", "compare", "read"])
def test_results_show_as_text_and_html_with_names_as_text(tmp_path, function):
    for name, value in (("bad", np.nan), ("good", 1.0)):
        with Writer(tmp_path / name) as writer:
            tensors = {"activation": {Row(NAME, NAME): np.full(4, value)}}
            writer.record(0, tensors, scalars={NAME: 1})
    folders = [tmp_path / "bad", tmp_path / "good"][: 1 + (function == "compare")]
    result = getattr(tfs, function)(*folders)
    forms, escaped = displayed(result), NAME.replace("\x1b", "\\x1b")
    assert forms["text/plain"] == str(result) and escaped in str(result)
    assert "\x1b" not in forms["text/plain"] + forms["text/html"]
    assert escaped in parsed(forms["text/html"])[1] and "mathjax_ignore" in forms["text/html"]
    if function != "read":
        assert isinstance(result, list) and str(pickle.loads(pickle.dumps(result))) == str(result)


def test_read_shows_each_runs_tables_and_survives_their_removal(tmp_path):
    with Writer(tmp_path / "train") as writer:
        for step in (3, 8):
            writer.scalars(step, {"loss": 1, "accuracy": 0})
    logs = tfs.read(tmp_path)
    assert str(logs).splitlines()[2].split() == [
        "train",
        "scalars",
        "3",
        "to",
        "8",
        "loss,",
        "accuracy",
    ]
    writer.path.unlink()
    assert "no event files" in str(logs)


def test_an_evaluation_is_covered_by_its_training_run(tmp_path):
    with Writer(tmp_path / "train") as train, Writer(tmp_path / "validation") as validation:
        train.scalars(0, {"loss": np.nan})
        validation.scalars(0, {"loss": 1})
    assert "validation:" not in str(tfs.diagnose(tmp_path))
    assert "validation:" in str(tfs.diagnose(tmp_path, run="validation"))


def test_a_reports_title_has_no_credentials(tmp_path):
    with Writer(tmp_path) as writer:
        writer.scalars(0, {"loss": 1})
    url = f"memory://user:secret@{tmp_path.name}"
    with fsspec.open(f"{url}/{writer.path.name}", "wb") as file:
        file.write(writer.path.read_bytes())
    page = tfs.report(url, tmp_path / "r.html", reference=url).read_text("utf-8")
    assert "secret" not in page and f"Training report: {tmp_path.name}," in page
