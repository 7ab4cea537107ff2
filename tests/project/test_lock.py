"""The lock file is in step with pyproject.toml, and is what the tests and the images run on."""

import re

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers import ROOT
from installing import brought_by, project_in

PROJECT = project_in(ROOT)
EXTRAS = PROJECT["optional-dependencies"]
DECLARED = [*PROJECT["dependencies"], *EXTRAS["dev"], *EXTRAS["plot"]]
LINES = (ROOT / "constraints.txt").read_text().splitlines()
# Each pin, and the packages that want it.
PINS = [(Requirement(line.partition("#")[0]), line) for line in LINES if not line.startswith("#")]


def test_it_pins_just_what_is_declared_within_the_declared_bounds():
    declared = {canonicalize_name(wanted.name): wanted for wanted in map(Requirement, DECLARED)}
    direct = [pin for pin, line in PINS if "(pyproject.toml)" in line]
    assert {pin.name for pin in direct} == declared.keys(), "run `make lock`"
    for pin in direct:
        (exact,) = pin.specifier
        assert exact.version in declared[pin.name].specifier, "run `make lock`"


def test_it_names_no_index_path_or_build_of_one_machine():
    assert all(re.match(r"[\w-]+==[\w.]+ ", line) and "/" not in line for _, line in PINS)


def test_this_environment_has_its_versions():
    here = {pin.name: pin.specifier for pin, _ in PINS if not pin.marker or pin.marker.evaluate()}
    for name, installed in brought_by(DECLARED).items():
        assert installed.version in here[canonicalize_name(name)], f"{name}: run `make setup`"


@pytest.mark.parametrize("stage", ["wheel", "gateway", "cuda", "cpu"])
def test_an_image_fetches_nothing_without_it(stage):
    stages = (ROOT / "deploy" / "Dockerfile").read_text().replace("\\\n", "").split("\nFROM ")
    (steps,) = (text for text in stages if re.match(rf"\S+ AS {stage}\n", text))
    installs = re.findall(r"^RUN .*pip install.*", steps, re.MULTILINE)
    fetching = [line for line in installs if not line.endswith("--no-deps /wheel/*.whl")]
    assert fetching
    for line in fetching:
        assert "source=constraints.txt,target=/lock " in line and "--constraint /lock " in line
