"""Print the tests that pytest's JUnit reports show as skipped, as pytest takes them."""

import sys
from xml.etree import ElementTree

found = set()
for report in sys.argv[1:]:
    for case in ElementTree.parse(report).iterfind(".//testcase[skipped]"):
        module, name = case.get("classname"), case.get("name").partition("[")[0]
        # A module that is skipped whole is reported under its own name.
        found.add(
            f"{module.replace('.', '/')}.py::{name}" if module else f"{name.replace('.', '/')}.py"
        )
print(*sorted(found), sep="\n")
