"""The benchmark's causes of a NaN, on real architectures. The one that needs ranks is left out."""

import pytest

from scripts import ROOT


@pytest.fixture
def nan_causes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return __import__("benchmarks.nan_causes").nan_causes


def test_the_table_in_the_docs_is_current(nan_causes):
    page = (ROOT / "docs/nan.md").read_text(encoding="utf-8")
    for cause in nan_causes.CAUSES:
        if cause.rank == 0:
            # Anomaly mode's answer, in the last column, is torch's to change.
            row = nan_causes.table_row(cause, nan_causes.score(cause))
            assert row.rsplit("|", 2)[0] in page
