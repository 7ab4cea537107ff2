"""The manifests against a real API server, their containers' commands, and a real Prometheus."""

import contextlib
import functools
import json
import re
import subprocess
import sys
import urllib.parse
import urllib.request

import pytest
import trustme
import yaml

from helpers import MOSHI, ROOT, SPEECH, free_port, needs, serve, wait_until

DEPLOY = ROOT / "deploy"
OVERLAYS = ["cpu-demo", "gpu"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@functools.cache
def rendered(overlay):
    text = subprocess.check_output(["kubectl", "kustomize", DEPLOY / "kubernetes" / overlay])
    return list(yaml.safe_load_all(text))


def of_kind(overlay, kind):
    return [resource for resource in rendered(overlay) if resource["kind"] == kind]


@contextlib.contextmanager
def running_tool(*command):
    with subprocess.Popen(command, **QUIET) as process:
        try:
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("cluster"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := folder / "pem"
    )
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    store, peer, port = (
        f"http://127.0.0.1:{free_port()}",
        f"http://127.0.0.1:{free_port()}",
        free_port(),
    )
    etcd = {
        "data-dir": folder / "etcd", "listen-client-urls": store, "advertise-client-urls": store,
        "listen-peer-urls": peer, "unsafe-no-fsync": "true",
    }  # fmt: skip
    server = {
        "etcd-servers": store, "bind-address": "127.0.0.1", "advertise-address": "127.0.0.1",
        "secure-port": port, "endpoint-reconciler-type": "none", "tls-cert-file": pem,
        "tls-private-key-file": pem, "token-auth-file": folder / "tokens",
        "service-account-issuer": "antiphon", "service-account-key-file": pem,
        "service-account-signing-key-file": pem, "service-cluster-ip-range": "10.0.0.0/24",
        "disable-admission-plugins": "ServiceAccount",  # no controller is there to make one
    }  # fmt: skip
    client = {
        "server": f"https://127.0.0.1:{port}", "certificate-authority": folder / "ca",
        "token": "secret", "kubeconfig": "/dev/null", "cache-dir": folder / "cache",
    }  # fmt: skip

    def flags(values):
        return [f"--{name}={value}" for name, value in values.items()]

    def run(*arguments, **options):
        command = ["kubectl", *flags(client), "--warnings-as-errors", *arguments]
        return subprocess.run(command, capture_output=True, text=True, **options)

    with running_tool("etcd", *flags(etcd)), running_tool("kube-apiserver", *flags(server)):
        wait_until(lambda: run("get", "--raw", "/readyz").returncode == 0, seconds=120)
        yield run


@needs("kube-apiserver")
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_an_api_server_takes_each_overlay_and_its_pods_are_restricted(kubectl, overlay):
    applied = kubectl("apply", "--validate=strict", "-k", DEPLOY / "kubernetes" / overlay)
    assert applied.returncode == 0, applied.stderr

    def create_pod(spec):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
        return kubectl(
            "create", "-n", "antiphon", "--dry-run=server", "-f", "-", input=json.dumps(pod)
        )

    specs = [
        deployment["spec"]["template"]["spec"] for deployment in of_kind(overlay, "Deployment")
    ]
    assert len(specs) == 3
    for spec in specs:
        assert (created := create_pod(spec)).returncode == 0, created.stderr
    assert "violates PodSecurity" in create_pod(specs[0] | {"securityContext": {}}).stderr


@needs("bwrap")
@pytest.mark.parametrize("overlay", OVERLAYS)
def test_each_containers_own_command_runs_answers_its_probes_and_drains(tmp_path, overlay):
    """In a network of their own, with the Services' names and the volumes' paths."""
    (settings,) = (config["data"] for config in of_kind(overlay, "ConfigMap"))
    if overlay == "gpu":  # the two things that a test cannot have
        settings = settings | {"ANTIPHON_MODEL": "demo", "ANTIPHON_DEVICE": "cpu"}
    names = [service["metadata"]["name"] for service in of_kind(overlay, "Service")]
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost {' '.join(names)}\n")
    (tls := tmp_path / "mnt" / "tls").mkdir(parents=True)
    certificate = (authority := trustme.CA()).issue_cert(*names)
    authority.cert_pem.write_to_path(tls / "ca.crt")
    certificate.cert_chain_pems[0].write_to_path(tls / "tls.crt")
    certificate.private_key_pem.write_to_path(tls / "tls.key")

    containers = []
    for deployment in of_kind(overlay, "Deployment"):
        (container,) = (pod := deployment["spec"]["template"]["spec"])["containers"]
        own = {variable["name"]: variable.get("value", "secret") for variable in container["env"]}
        containers.append(container | {"environment": settings | own})
        assert pod["terminationGracePeriodSeconds"] > 10 + int(settings["ANTIPHON_DRAIN_TIMEOUT"])
    sandbox = ["bwrap", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
    sandbox += ["--bind", tmp_path / "mnt", "/mnt", "--bind", tmp_path / "hosts", "/etc/hosts"]
    command = [*sandbox, sys.executable, ROOT / "tests" / "kubelet.py", json.dumps(containers)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() == "three one four one five"


@needs("docker-compose")
def test_the_compose_file_is_valid_and_publishes_only_on_loopback():
    command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command))["services"]
    assert sorted(services) == ["codec", "gateway", "lm"]
    assert {p["host_ip"] for s in services.values() for p in s.get("ports", [])} == {"127.0.0.1"}


@needs("prometheus")
def test_prometheus_scrapes_every_metric_that_the_deployment_uses(tmp_path):
    monitoring, address = DEPLOY / "monitoring", f"127.0.0.1:{free_port()}"
    (group,) = yaml.safe_load((monitoring / "alerts.yaml").read_text())["groups"]
    panels = json.loads((monitoring / "dashboard.json").read_text())["panels"]
    charts = [target["expr"] for panel in panels for target in panel["targets"]]
    (rule,) = yaml.safe_load((monitoring / "adapter-rules.yaml").read_text())["rules"]["custom"]
    parts = {"GroupBy": "pod", "Series": rule["name"]["matches"], "LabelMatchers": 'pod="one"'}
    adapted = re.sub(r"<<\.(\w+)>>", lambda found: parts[found[1]], rule["metricsQuery"])
    scaled_on = {
        metric["pods"]["metric"]["name"]
        for scaler in of_kind("gpu", "HorizontalPodAutoscaler")
        for metric in scaler["spec"]["metrics"]
        if metric["type"] == "Pods"
    }
    assert scaled_on == {rule["name"]["as"]}

    def ask(path, **query):
        url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        with contextlib.suppress(OSError), urllib.request.urlopen(url) as response:
            return json.load(response)["data"]

    with serve(MOSHI, metrics_port=0) as servers:
        list(servers.session().stream(SPEECH))
        pods = {
            "targets": list(servers.metrics.values()),
            "labels": {"namespace": "a", "pod": "one"},
        }
        config = {
            "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
            "rule_files": [str(monitoring / "alerts.yaml")],
            "scrape_configs": [{"job_name": "antiphon", "static_configs": [pods]}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        paths = [f"--config.file={tmp_path / 'config'}", f"--storage.tsdb.path={tmp_path / 'data'}"]
        with running_tool("prometheus", *paths, f"--web.listen-address={address}"):
            for query in [*charts, rule["seriesQuery"], adapted]:
                wait_until(lambda query=query: (ask("query", query=query) or {}).get("result"))
            used = re.findall(r"antiphon_\w+", " ".join(alert["expr"] for alert in group["rules"]))
            assert set(used) <= set(ask("label/__name__/values"))
            health = [alert["health"] for alert in ask("rules")["groups"][0]["rules"]]
            assert health == ["ok"] * len(group["rules"])
