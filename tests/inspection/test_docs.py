"""The table reference and the inspection guide match the code."""

import re
import tomllib

from lastword.config.settings import Settings
from lastword.runtime.store.reports.counters import ActivityReader
from lastword.web.metrics import Metrics
from tests.doc_examples import DOCS, examples
from tests.inspection.schema_page import MARK, PAGE, generated


def test_the_schema_page_is_what_the_models_generate():
    assert PAGE.read_text("utf-8").partition(MARK)[2] == generated(), MARK


def test_the_settings_example_is_valid():
    (example,) = examples("guides/inspecting.md", "toml")
    settings = Settings.model_validate(tomllib.loads(example))
    assert (settings.log.format, settings.store.retention_days) == ("json", 90)


def test_the_metrics_listed_are_those_served(records):
    text = Metrics(ActivityReader(records.path)).scrape({}, [], 0).decode()
    served = {name for name in re.findall(r"# TYPE (\w+)", text) if not name.endswith("_created")}
    page = (DOCS / "reference/inspection.md").read_text("utf-8")
    assert set(re.findall(r"\| `(lastword_\w+)`", page)) == served
