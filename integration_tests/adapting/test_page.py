"""The engine of docs/adapting.md passes the conformance suite, by that page's own test."""

from integration_tests.docs.pages import ROOT, blocks

for block in blocks(ROOT / "docs" / "adapting.md", "python"):
    exec(block)
