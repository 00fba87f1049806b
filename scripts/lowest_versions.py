"""Print the lowest version that pyproject.toml allows of each library, as constraints for pip."""

import itertools
import re
import tomllib
from pathlib import Path

FOR_DEVELOPERS = ("test", "lint", "bench")

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))["project"]
extras = [each for name, each in project["optional-dependencies"].items() if name not in FOR_DEVELOPERS]
for requirement in itertools.chain(project["dependencies"], *extras):
    name, version = re.match(r"([\w-]+)(?:\[\w+\])?>=([\d.]+)", requirement).groups()
    print(f"{name}=={version}")
