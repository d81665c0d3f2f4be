"""Run outside the checkout, where schedgen is installed: thinc must find it unaided."""

import sys
from pathlib import Path

from thinc.api import registry

assert "schedgen" not in sys.modules
found = {name for name in registry.schedules.get_all() if name.startswith("schedgen.")}
package = sys.modules["schedgen"]  # loaded by the entry points
folder = Path(package.__file__).parent
assert "site-packages" in folder.parts and (folder / "py.typed").exists()
assert found == {f.origin.name for f in vars(package).values() if hasattr(f, "registered")}
block = {"@schedules": "schedgen.linear.v1", "start": 3, "end": 0, "steps": 1}
assert next(registry.resolve({"rate": block})["rate"]) == 3
print(f"{len(found)} names found")
