from tests.findings.pages import ENTRY, Page
from tests.helpers import ROOT


def test_only_distinct_defects_are_counted():
    index, total = (ROOT / "docs/findings.md").read_text(encoding="utf-8"), 0
    for framework in ("tensorflow", "torch", "jax"):
        text = Page(framework).text
        sections = {part.partition("\n")[0]: len(ENTRY.findall(part)) for part in text.split("\n## ")}
        assert text.count("\n### ") == sum(sections.values())
        same, deliberate, precision = map(sections.pop, ["The same causes again", "Deliberate", "Limits of precision"])
        assert f"{framework}.md) | {sum(sections.values())} | {same} | {deliberate} | {precision} |" in index
        total += sum(sections.values())
    for page in (index, (ROOT / "README.md").read_text(encoding="utf-8")):
        assert f"{total} distinct defects" in page
