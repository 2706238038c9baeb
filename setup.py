"""Package discovery; all other metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

# tensorboard_plugin has no __init__.py: the name is too generic for one project to own.
setup(packages=find_namespace_packages(include=["tfsummaries*", "tensorboard_plugin.blocks*"]))
