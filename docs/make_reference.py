"""Write reference.md from the docstrings and `--help`: python docs/make_reference.py"""

import argparse
import importlib
import inspect
import pathlib
import re
from collections import Counter

import tfsummaries as tfs
from tfsummaries._cli import _COMMANDS

SECTIONS = {
    "Recording": "MonitorCallback Monitor Monitor.watch Monitor.watching Monitor.evaluation "
    "Monitor.log Monitor.step Monitor.close powers_of_two at_steps every_seconds",
    "Summary ops": "scalar histogram image activation weights gradients updates "
    "activation_gradients residual merge",
    "Finding the cause": "check diagnose Finding Finding.as_dict compare Difference "
    "Difference.as_dict probe",
    "Reading": "read Logs Logs.table plot report",
}
HEAD = """# Reference

`python docs/make_reference.py` writes this page from the docstrings and `--help`.
Bad input raises `ValueError` or `TypeError`, and an unwritable folder `OSError`.
Either ends a command with one line and the exit status 2.
"""


def signature(thing):
    if not callable(thing) or thing in (tfs.Finding, tfs.Difference, tfs.Logs):
        return ""
    parameters = inspect.signature(thing).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def entry(name):
    thing = tfs
    for part in name.split("."):
        thing = getattr(thing, part)
    prose, *sections = re.split(r"\n\n(Args|Attributes|Returns|Raises):\n", inspect.getdoc(thing))
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title in ("Returns", "Raises"):
            prose += f"\n\n{title}: {' '.join(body.split())}"
        else:
            items = body.replace("\n" + 8 * " ", " ")
            prose += "\n\n" + re.sub(r"^ {4}([\w, ]+):", r"- `\1`:", items, flags=re.M)
    call = signature(thing) and f"`{name}{signature(thing)}`\n\n"
    return f"### {name}\n\n{call}{prose}\n"


def flags(parser):
    for action in parser._actions[1:]:
        value = "|".join(action.choices) if action.choices and not action.metavar else None
        value = "" if action.nargs == 0 else value or action.metavar or action.dest.upper()
        yield f"{' '.join([*action.option_strings, value]).strip()}", action.help


def commands():
    found = {}
    for name in _COMMANDS:
        module = importlib.import_module(f"tfsummaries._cli.{name}")
        module.add_arguments(parser := argparse.ArgumentParser())
        found[name] = module.__doc__.strip(), list(flags(parser))
    uses = Counter(flag for _, own in found.values() for flag in own)
    for name, (description, own) in found.items():
        shared = ", ".join(f"`{flag[0].split()[0]}`" for flag in own if uses[flag] > 1)
        lines = "".join(f"- `{flag}`: {text}\n" for flag, text in own if uses[flag, text] == 1)
        lines += f"- [Shared](#shared-arguments): {shared}\n"
        yield f"### tfsummaries {name}\n\n{description}\n\n{lines}"
    lines = "".join(f"- `{flag}`: {text}\n" for (flag, text), count in uses.items() if count > 1)
    yield f"### Shared arguments\n\n{lines}"


def page():
    parts = [HEAD]
    for title, names in SECTIONS.items():
        parts += [f"## {title}\n", *map(entry, names.split())]
    return "\n".join([*parts, "## Commands\n", *commands()])


if __name__ == "__main__":
    pathlib.Path(__file__).with_name("reference.md").write_text(page(), "utf-8")
