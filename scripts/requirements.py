"""Print the pinned requirements of an engine and extras, for the Dockerfile's dependency layer.

python scripts/requirements.py native|estimator "EXTRA ..."
"""

import sys
import tomllib
from pathlib import Path

engine, extras = sys.argv[1], sys.argv[2].split()
if engine not in ("native", "estimator"):
    sys.exit(f"ENGINE is {engine}; it should be native or estimator.")
project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
print("-c", "constraints.txt" if engine == "native" else "constraints-estimator.txt")
print(*project["dependencies"], sep="\n")
for extra in extras if engine == "native" else [*extras, engine]:
    print(*project["optional-dependencies"][extra], sep="\n")
