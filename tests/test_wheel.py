"""The built wheel, installed outside the checkout with only its base dependencies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from tests.stream.harness import Deployment, Oracle

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
# Python compiles the few modules that are used sooner than uv would all of them.
_LAZY_BYTECODE = {"UV_COMPILE_BYTECODE": "0"}
NOT_SOURCE = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")


def uv(*arguments):
    subprocess.run([UV, "--quiet", *arguments], check=True, env=os.environ | _LAZY_BYTECODE)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The `bin` folder of a new environment that holds the wheel, built by way of the sdist."""
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(ROOT, folder / "source", ignore=NOT_SOURCE)
    uv("build", "--python", sys.executable, "--out-dir", folder, source)
    shutil.rmtree(source)
    uv("venv", "--python", sys.executable, folder / "venv")
    scripts, pins = folder / "venv" / "bin", ROOT / "requirements.lock"
    uv("pip", "install", "--python", scripts / "python", "-c", pins, *folder.glob("*.whl"))
    return scripts


def files_of(installed):
    [package] = installed.parent.glob("lib/*/site-packages/playcast")
    return {path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(autouse=True)
def elsewhere(installed, tmp_path, monkeypatch):
    """Work outside the checkout, and write nothing to the install, which may be read-only."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(installed.parents[1] / "cache"))
    before = files_of(installed)
    yield
    assert files_of(installed) == before


def test_the_wheel_adds_one_top_level_package_and_no_training_library(installed):
    [packages] = installed.parent.glob("lib/*/site-packages")
    [record] = packages.glob("playcast-*.dist-info/RECORD")
    tops = {line.split("/")[0] for line in record.read_text().splitlines()}
    assert tops == {"..", "playcast", record.parent.name}
    assert (packages / "playcast" / "py.typed").exists()
    assert not {"torch", "sklearn"} & {path.name for path in packages.iterdir()}


def test_the_base_install_scores_and_serves_as_the_checkout_does(
    installed, services, game, game_model, tmp_path
):
    pl.read_parquet(game).head(2000).write_parquet("first.parquet")
    score = ["score", "first.parquet", "--model", game_model, "--out"]
    with Deployment(services, game_model, tmp_path) as deployment:
        deployment.start(program=[installed / "playcast"])
        subprocess.run([installed / "playcast", "replay", "first.parquet"], check=True)
        subprocess.run([installed / "playcast", *score, "wheel.parquet"], check=True)
        deployment.run(*score, "checkout.parquet")
        deployment.assert_equals(Oracle(tmp_path / "first.parquet", game_model))
    assert pl.read_parquet("wheel.parquet").equals(pl.read_parquet("checkout.parquet"))


def test_training_without_the_extra_names_it(installed, game):
    done = subprocess.run(
        [installed / "playcast", "train", game, "--out", "model"], capture_output=True, text=True
    )
    assert done.returncode != 0
    assert "[train]" in done.stderr
    assert "Traceback" not in done.stderr
