"""Print the oldest release that pyproject.toml allows of each dependency, for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
floors = (each.partition(",")[0] for each in project["dependencies"] if ">=" in each)
print(*(each.replace(">=", "==") for each in floors))
