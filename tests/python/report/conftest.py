import json

import pytest

from gradclip._cli import main


@pytest.fixture
def report(capsys):
    """What `gradclip report` prints. It fails if, and only if, it prints an error."""

    def run(*arguments):
        status = main(["report", *map(str, arguments)])
        output = capsys.readouterr()
        assert bool(status) == bool(output.err) != bool(output.out)
        return output.out + output.err

    return run


@pytest.fixture
def compare(capsys):
    """The exit status of `gradclip compare`, and what it prints."""

    def run(*arguments):
        status = main(["compare", *map(str, arguments)])
        output = capsys.readouterr()
        assert (status == 2) == bool(output.err) != bool(output.out)
        return status, output.out + output.err

    return run


@pytest.fixture
def summary(report):
    return lambda *arguments: json.loads(report(*arguments, "--json"), parse_constant=pytest.fail)
