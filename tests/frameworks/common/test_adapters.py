"""Adapters use only public names, so that anybody can write one."""

import ast
import sys
import types
from pathlib import Path

import pytest
import torch

import gradclip
from models import gathered
from training import LIMIT, Net, adaptive, assert_matches, batches, reference, sgd

PACKAGE = Path(gradclip.__file__).parent
ADAPTERS = sorted(
    path for path in (PACKAGE / "integrations").rglob("*.py") if "_attachment" not in path.parts
)
# What adapters call gradclip's objects. A framework's private names are theirs to use.
OUR_OBJECTS = ("attachment", "clipper", "gradclip", "handle", "pending", "report", "rule")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_public_import(dotted):
    package, *rest = dotted.split(".")
    # `_torch` is about torch's internals, not gradclip's.
    allowed = ("integrations", "_torch", *gradclip.__all__)
    return package != "gradclip" or not rest or rest[0] in allowed


def private_uses(source):
    for node in ast.walk(ast.parse(source)):
        imported, owner, name = [], None, ""
        if isinstance(node, ast.Import):
            imported = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = ["", "gradclip.integrations", "gradclip"][node.level]
            module = ".".join(filter(None, (base, node.module)))
            imported = [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and str(node.value).startswith("gradclip._"):
            imported = [node.value]
        elif isinstance(node, ast.Attribute):
            owner, name = node.value, node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr"):
            owner, name = node.args[0], str(getattr(node.args[1], "value", ""))
        yield from (each for each in imported if not is_public_import(each))
        if is_private(name):
            owner = owner.func if isinstance(owner, ast.Call) else owner
            last = ast.unparse(owner).rpartition(".")[2].lower()
            if last.endswith((*OUR_OBJECTS, "prepare")):
                yield ast.unparse(node)


def test_adapters_use_only_public_names():
    found = {path: list(private_uses(path.read_text(encoding="utf-8"))) for path in ADAPTERS}
    assert PACKAGE / "integrations/_accelerate/hooks.py" in found
    assert {name: uses for name, uses in found.items() if uses} == {}


@pytest.mark.parametrize(
    "line",
    [
        "from gradclip._rules import Norm",
        "from gradclip import _native",
        "from .._rules import Norm",
        "import gradclip._native",
        "import_module('gradclip._native')",
        "gradclip._native.norm()",
        "self._attachment._undo.clear()",
        "attachment.clipper('0', model)._source",
        "getattr(pending.report, '_facts')",
    ],
)
def test_the_lint_sees(line):
    assert list(private_uses(line))


class Loop:
    """Somebody else's framework, with its own limit, step and checkpoint."""

    def __init__(self, model):
        self.model, self.optimizer, self.limit = model, sgd(model.parameters()), LIMIT

    def update(self):
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.limit)
        self.optimizer.step()

    def fit(self, data):
        for batch in data:
            self.model(**batch)["loss"].backward()
            self.update()
            self.optimizer.zero_grad()
            yield


def install(attachment, loop):
    def update(original):
        attachment.step("0", loop.model, loop.optimizer, limit=loop.limit)

    attachment.wrap(loop, "update", update)
    attachment.travel_with(loop.optimizer)


@pytest.mark.parametrize("given", [install, f"{__name__}:install"])
def test_an_adapter_from_outside(given):
    gradclip.register_adapter(__name__, "Loop", given)
    loop = type("Subclass", (Loop,), {})(Net())
    handle = gradclip.attach(loop)
    norms = [handle.report.grad_norm for _ in loop.fit(batches())]
    assert_matches(norms, gathered(loop.model), reference())
    handle.detach()
    assert sorted(vars(loop)) == ["limit", "model", "optimizer"]


@pytest.mark.filterwarnings("ignore:.*replaces the limit")
def test_an_outside_adapter_gets_rules_and_checkpoints():
    gradclip.register_adapter(__name__, "Loop", install)
    (rule, paper), model, state, norms = adaptive(), Net(), None, []
    for steps in (slice(5), slice(5, None)):
        loop = Loop(model)
        handle = gradclip.attach(loop, rule=rule)
        if state:
            loop.optimizer.load_state_dict(state)
        norms += [handle.report.grad_norm for _ in loop.fit(batches()[steps])]
        state = loop.optimizer.state_dict()
    assert_matches(norms, gathered(model), reference(paper))


def test_a_failed_install_leaves_nothing_behind():
    def half(attachment, loop):
        attachment.mute(loop, "update")
        attachment.require(loop, "renamed_hook")

    gradclip.register_adapter(__name__, "Loop", half)
    loop = Loop(Net())
    with pytest.raises(RuntimeError, match="Loop has no 'renamed_hook'"):
        gradclip.attach(loop)
    assert sorted(vars(loop)) == ["limit", "model", "optimizer"]


@pytest.mark.parametrize("module", ["some.loop", "some_loop"])
@pytest.mark.parametrize(
    ("version", "works"),
    [
        *((version, True) for version in ("0.9.0", "0.10", "0.21.7+a1b2", "0.21rc1")),
        *((version, False) for version in ("0.8.9", "0.22.0.dev0", "1.10.0", None)),
    ],
)
def test_other_versions_are_refused_unless_the_user_insists(module, version, works, monkeypatch):
    def checked(attachment, loop):
        attachment.require_version("some-loop", "0.9", "0.21")
        install(attachment, loop)

    monkeypatch.setitem(sys.modules, module, types.SimpleNamespace(__version__=version))
    gradclip.register_adapter(__name__, "Loop", checked)
    loop = Loop(Net())
    if not works:
        words = rf"some-loop 0.9 to 0.21, .* is {version or 'unknown'}.*check_version=False"
        with pytest.raises(RuntimeError, match=words):
            gradclip.attach(loop)
    handle = gradclip.attach(loop, check_version=works)
    next(loop.fit(batches()))
    assert handle.report.clipped


def test_the_installed_version_counts_where_no_module_gives_one():
    with pytest.raises(RuntimeError, match=r"0.1 to 0.2, but this version is \d"):
        gradclip.Attachment().require_version("pytest-timeout", "0.1", "0.2")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("a.b", "Loop", install), "top-level package, 'a'"),
        (("a", Loop, install), "as text"),
        (("a", "Loop", "module.function"), "module:function"),
    ],
)
def test_bad_registrations(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        gradclip.register_adapter(*arguments)
