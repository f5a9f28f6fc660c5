"""A pytest plugin that skips what needs a package that is not installed.

Only tests/gpu_check.py loads it, since a machine with a GPU may have no network. Everywhere else a
missing package is a failure.
"""

import re
from importlib.util import find_spec

import pytest

# The report's text is read, since an error on another rank arrives as text.
_NOT_FOUND = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")


def _skipped_if_not_installed(report):
    found = _NOT_FOUND.search(report.longreprtext) if report.failed else None
    if found and found[1] != "gradclip" and find_spec(found[1]) is None:
        report.outcome = "skipped"
        report.longrepr = (report.fspath, None, f"{found[1]} is not installed")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_if_not_installed((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_if_not_installed((yield))
