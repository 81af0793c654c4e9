import importlib.util
import re
import shutil
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import dev

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def lines(lock):
    return set((ROOT / "requirements" / f"{lock}.txt").read_text().splitlines())


def pins(lock):
    pinned = [re.fullmatch(r"([\w.-]+)==([\w.]+)( ; .+)?", line) for line in lines(lock)]
    assert all(pinned), f"{lock}.txt holds a line that is not a plain pin"
    return {(pin[1], pin[2]) for pin in pinned}


@pytest.mark.parametrize(
    ("lock", "extra"), [("runtime", []), ("demo", EXTRAS["demo"]), ("test", EXTRAS["test"])]
)
def test_the_locks_satisfy_pyproject(lock, extra):
    versions = dict(pins(lock))
    for wanted in map(Requirement, PROJECT["dependencies"] + extra):
        if wanted.name != PROJECT["name"]:
            version = versions.get(canonicalize_name(wanted.name))
            assert version, f"{wanted} is not locked: run `python3 dev.py test -e lock`"
            assert version in wanted.specifier


def test_what_is_tested_is_what_ships():
    assert pins("runtime") <= pins("demo") <= pins("test")
    assert pins("build") <= pins("test")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Runs dev.install in a scratch checkout, and returns the first word of each step."""
    shutil.copytree(ROOT / "requirements", tmp_path / "requirements")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    monkeypatch.setattr(dev, "ROOT", tmp_path)
    monkeypatch.setattr(dev, "VENV", tmp_path / "venv")

    def run(lock, interrupt=False):
        steps = []

        def step(title, *_):
            (dev.VENV / "bin").mkdir(parents=True, exist_ok=True)
            (dev.VENV / "bin" / "python").touch()
            if interrupt:
                raise KeyboardInterrupt
            steps.append(title.split()[0])

        monkeypatch.setattr(dev, "step", step)
        dev.install(lock)
        return steps

    return run


FROM_SCRATCH = ["Creating", "Installing", "Installing"]


def test_installs_only_what_is_missing(install):
    assert install("demo") == FROM_SCRATCH
    assert install("demo") == []
    assert install("test") == ["Installing", "Installing"]
    assert install("test") == install("demo") == []


def test_a_step_shows_one_line_and_its_output_only_on_failure(capfd):
    noisy = "import sys; print('collecting'); print('no such version', file=sys.stderr, flush=True)"
    dev.step("Installing", sys.executable, "-c", noisy)
    assert re.fullmatch(r"==> Installing \.* done\n", "".join(capfd.readouterr()))

    with pytest.raises(SystemExit, match="'Installing' failed with status 3"):
        dev.step("Installing", sys.executable, "-c", f"{noisy}; sys.exit(3)")
    assert {"collecting", "no such version"} <= set(capfd.readouterr().err.splitlines())


def test_changed_pins_rebuild_the_virtualenv(install):
    install("test")
    (dev.ROOT / "requirements" / "test.txt").write_text("attrs==1\n")
    assert install("test") == FROM_SCRATCH


def test_an_interrupted_install_is_redone(install):
    install("demo")
    with pytest.raises(KeyboardInterrupt):
        install("test", interrupt=True)
    assert install("demo") == FROM_SCRATCH


def test_a_python_without_ensurepip_is_told_what_to_install(install, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "ensurepip")
    with pytest.raises(SystemExit, match="python3-venv"):
        install("demo")


@pytest.mark.parametrize("arguments", [[], ["tests"]])
def test_an_unknown_command_exits_2_and_lists_the_known(arguments, capsys):
    assert dev.main(arguments) == 2
    assert "demo, test, install" in capsys.readouterr().err
