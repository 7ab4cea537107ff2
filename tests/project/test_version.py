"""The release has one name, wherever it is shown."""

import requests

from antiphon import __version__
from helpers import MOSHI, ROOT, antiphon, free_port, gateway, serve


def test_every_server_gives_the_version(capfd):
    with (
        serve(MOSHI, metrics_port=0) as servers,
        gateway(servers, metrics_port=(port := free_port())) as (url, _),
    ):
        assert [info.version for info in servers.session().info()] == [__version__] * 2
        assert requests.get(f"{url}/api/build_info").json()["version"] == __version__
        pages = [servers.get(service, "/metrics")[1] for service in ("codec", "lm")]
        for page in [*pages, requests.get(f"http://127.0.0.1:{port}/metrics").text]:
            assert f'antiphon_build_info{{version="{__version__}"}} 1.0' in page
    assert capfd.readouterr().err.count(f"; Antiphon {__version__}") == 2


def test_the_command_the_changelog_and_the_manifests_give_it_too():
    assert antiphon("--version").stdout == f"antiphon {__version__}\n"
    assert (ROOT / "CHANGELOG.md").read_text().startswith(f"# Changelog\n\n## {__version__}\n")
    manifests = "".join(path.read_text() for path in (ROOT / "deploy").rglob("kustomization.yaml"))
    assert manifests.count("newTag:") == manifests.count(f"newTag: {__version__}-") > 0
