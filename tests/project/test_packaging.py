"""The distribution: what may import what, and that an installed copy runs."""

import ast
import os
import re
import subprocess
import sys

import pytest

from helpers import FRAMES, MOSHI, ROOT, SPEECH_FILE
from installing import install

REFERENCES = {"moshi", "pocket_tts", "rustymimi", "transformers"}
FORBIDDEN_IMPORTS = {
    "client": {"torch", "antiphon_runtime", "antiphon_codec", "antiphon_lm", "antiphon_cli"},
    "runtime": {"antiphon_codec", "antiphon_lm", "antiphon_cli"},
    "codec_service": {"antiphon_lm", "antiphon_cli"},
    "lm_service": {"antiphon_codec", "antiphon_cli"},
    "gateway": {"torch", "antiphon_codec", "antiphon_lm", "antiphon_cli"},
    "cli": set(),
}


@pytest.mark.parametrize("folder", FORBIDDEN_IMPORTS)
def test_each_package_imports_only_what_it_may(folder):
    imported = set()
    for path in (ROOT / folder).glob("antiphon*/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.split(".")[0])
    assert "antiphon" in imported
    assert not imported & (FORBIDDEN_IMPORTS[folder] | REFERENCES)


@pytest.mark.parametrize("service", ["codec_service", "lm_service"])
def test_no_family_imports_another_and_what_they_share_imports_none(service):
    (package,) = (path.parent for path in (ROOT / service).glob("*/families"))
    paths = set(package.rglob("*.py")) - {package / "families" / "__init__.py"}
    for path in paths:
        own = re.findall(r"^families/(\w+)/", path.relative_to(package).as_posix())
        imported = re.findall(r"\.families(?:\.| import )(\w+)", path.read_text())
        assert set(imported) <= set(own), path
    assert len(paths) > 10


def test_the_command_starts_without_torch():
    program = "import sys, antiphon_cli.main; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


@pytest.mark.parametrize("module", ["antiphon_gateway.server", "antiphon_cli.families"])
def test_the_gateway_and_the_finding_of_a_family_need_no_torch(module):
    program = f"import sys, {module}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_a_wheel_built_with_no_compiler_runs_outside_the_checkout(tmp_path):
    """plain_install.py has the wheel that is built with one."""
    install(ROOT, site := tmp_path / "site", tmp_path, CC="false")
    for folder in FORBIDDEN_IMPORTS:
        for path in (ROOT / folder).glob("antiphon*/**/*.py"):
            assert (site / path.relative_to(ROOT / folder)).is_file()
    assert not list(site.rglob("*.so"))
    command = [site / "bin" / "antiphon", "talk", SPEECH_FILE, "--model", MOSHI, "--json"]
    output = subprocess.check_output(command, cwd=site, env=os.environ | {"PYTHONPATH": str(site)})
    assert len(output.splitlines()) == len(FRAMES)
