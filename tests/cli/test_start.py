"""The entry points, and the lazy package behind a quick --help."""

import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import torchkb as package


def python(*arguments):
    root = Path(__file__).parents[2]
    return subprocess.run(
        [sys.executable, *arguments], cwd=root, capture_output=True, text=True, check=True
    )


@pytest.mark.parametrize("command", [[], ["next"], ["report"], ["run"]])
def test_help_imports_nothing_heavy(command):
    ended = python("-X", "importtime", "-m", "torchkb", *command, "--help")
    imported = {line.split("|")[-1].strip() for line in ended.stderr.splitlines()}
    assert ended.stdout.startswith("Usage: torchkb")
    assert "click" in imported
    assert not imported & {"torch", "numpy", "matplotlib", "openpyxl"}


def test_a_bare_import_has_its_packages_and_names():
    python(
        "-c",
        "import sys, torchkb\n"
        "assert {'Study', 'study'} <= {*dir(torchkb)} and not hasattr(torchkb, 'absent')\n"
        "assert 'torch' not in sys.modules\n"
        "assert torchkb.numerics.kl.kl_upper is torchkb.kl_upper\n"
        "from torchkb import *\n"
        "assert torchkb.study.Study is Study and torchkb.confidence.ConfidenceSet is ConfidenceSet",
    )
    assert pickle.loads(pickle.dumps(package.Real(0, 1))) == package.Real(0, 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("nxet", "No such command"),
        ("next absent.csv", "absent.csv"),
        ("next -n 0", "--count"),
        ("next", "Name a sheet"),
        ("next --at-least 1 --trials n", "not two"),
    ],
)
def test_a_mistake_takes_two_lines(torchkb, line, cause):
    err = torchkb(line, fails=True).err
    assert cause in err
    assert len(err.splitlines()) <= 2


def test_a_missing_extra_is_named(torchkb, monkeypatch):
    monkeypatch.setitem(sys.modules, "click", None)
    monkeypatch.delitem(sys.modules, "torchkb.cli.commands.flags", raising=False)
    assert "[cli]" in torchkb("--help", fails=True).err


def test_only_torchs_warning_about_jit_is_hidden(torchkb, monkeypatch):
    def dispatch(arguments):
        for message in ("`torch.jit.script` is going away", "another"):
            warnings.warn(message, FutureWarning, stacklevel=1)

    monkeypatch.setattr("torchkb.cli.commands.flags.dispatch", dispatch)
    assert torchkb("next").err == "Warning: another\n"
