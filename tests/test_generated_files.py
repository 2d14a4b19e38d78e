import runpy
from pathlib import Path

PROJECT = Path(__file__).parents[1]


def test_the_settings_page_and_the_papers_specs_are_up_to_date():
    files = runpy.run_path(str(PROJECT / "docs/generate.py"))["generated_files"]()
    stale = [path.name for path, text in files.items() if not path.exists() or path.read_text() != text]
    obsolete = [path.name for path in PROJECT.glob("jobs/paper/*.yaml") if path not in files]
    assert not stale + obsolete, "run `make generate`"
