"""The manifests against a real API server, their containers' commands, and a real Prometheus."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import urllib.parse
import urllib.request

import pytest
import trustme
import yaml

from antiphon import __version__
from helpers import MOSHI, ROOT, SPEECH, antiphon, free_port, needs, serve, wait_until

DEPLOY = ROOT / "deploy"
OVERLAYS = ["cpu-demo", "gpu"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


@functools.cache
def rendered(overlay):
    text = subprocess.check_output(["kubectl", "kustomize", DEPLOY / "kubernetes" / overlay])
    return list(yaml.safe_load_all(text))


@functools.cache
def composed():
    command = ["docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format", "json"]
    environment = os.environ | {"ANTIPHON_SERVICE_TOKEN": "s"}
    return json.loads(subprocess.check_output(command, env=environment))["services"]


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
def kubeconfig(tmp_path_factory):
    """That of a running API server."""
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
        # No controller is there to make an account, or to lift a new node's taint.
        "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
    }  # fmt: skip
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca"}
    client = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "secret"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (config := folder / "config").write_text(json.dumps(client))

    def flags(values):
        return [f"--{name}={value}" for name, value in values.items()]

    with running_tool("etcd", *flags(etcd)), running_tool("kube-apiserver", *flags(server)):
        yield config


@pytest.fixture(scope="module")
def kubectl(kubeconfig):
    flags = [f"--kubeconfig={kubeconfig}", f"--cache-dir={kubeconfig.parent / 'cache'}"]

    def run(*arguments, **options):
        command = ["kubectl", *flags, "--warnings-as-errors", *arguments]
        return subprocess.run(command, capture_output=True, text=True, **options)

    wait_until(lambda: run("get", "--raw", "/readyz").returncode == 0, seconds=120)
    return run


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


@needs("kube-scheduler")
def test_a_rollout_needs_no_spare_gpu_and_the_lm_takes_only_whole_large_cards(kubeconfig, kubectl):
    """With the real scheduler and controllers. The test stands in for the nodes' kubelets."""
    memory, gke = "nvidia.com/gpu.memory", "cloud.google.com/gke-accelerator"

    def run(*arguments, **options):
        return kubectl("-n", "antiphon", *arguments, check=True, **options).stdout

    def add_nodes(**labels):
        room = {"cpu": 16, "memory": "64Gi", "ephemeral-storage": "100Gi", "pods": 16}
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]},
            "status": {"allocatable": room | {"nvidia.com/gpu": 1}},
        }
        nodes = [node | {"metadata": {"name": n, "labels": own}} for n, own in labels.items()]
        run("create", "-f", "-", input="".join(map(json.dumps, nodes)))

    def tend_pods():
        """Starts the pods that have a node, and removes those that were told to stop."""
        pods = json.loads(run("get", "pods", "-o", "json"))["items"]
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
        started = json.dumps({"status": {"phase": "Running", "conditions": [ready]}})
        for pod in pods:
            name = pod["metadata"]["name"]
            if "deletionTimestamp" in pod["metadata"]:
                run("delete", "pod", name, "--force", "--ignore-not-found")
            elif "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending":
                run("patch", "pod", name, "--subresource=status", "-p", started)
        return pods

    def running_on():
        return {
            (pod["spec"]["nodeName"], container["name"], container["image"])
            for pod in tend_pods()
            for container in pod["spec"]["containers"]
            if pod["status"]["phase"] == "Running"
        }

    add_nodes(
        h100={memory: "81559"},
        a100={gke: "nvidia-a100-80gb"},
        t4={memory: "15360"},
        l4={gke: "nvidia-l4"},
    )
    places = {"h100": "lm", "a100": "lm", "t4": "codec", "l4": "codec"}
    services = ["deployment/antiphon-codec", "deployment/antiphon-lm"]
    run("apply", "-k", DEPLOY / "kubernetes" / "gpu")
    run("scale", *services, "--replicas=2")
    flags = [f"--kubeconfig={kubeconfig}", "--secure-port=0", "--leader-elect=false"]
    with (
        running_tool("kube-scheduler", *flags),
        running_tool("kube-controller-manager", *flags, "--controllers=deployment,replicaset"),
    ):
        for image in (f"antiphon:{__version__}-cuda", "antiphon:next"):
            run("set", "image", *services, f"*={image}")
            expected = {(node, service, image) for node, service in places.items()}
            wait_until(lambda expected=expected: running_on() == expected)

        add_nodes(
            l40s={"karpenter.k8s.aws/instance-gpu-memory": "45776"},
            shared={memory: "81559", "nvidia.com/gpu.sharing-strategy": "mps"},
        )
        run("scale", services[1], "--replicas=3")
        wait_until(lambda: "2 node(s) didn't match Pod's node affinity" in run("get", "events"))


@needs("kube-apiserver")
def test_pods_share_a_cache_only_when_asked_to(kubectl, tmp_path):
    """A cluster's default storage class seldom gives a ReadWriteMany volume that they can write."""
    assert not any(of_kind(overlay, "PersistentVolumeClaim") for overlay in OVERLAYS)
    base = os.path.relpath(DEPLOY / "kubernetes", tmp_path)
    parts = {"resources": [f"{base}/gpu"], "components": [f"{base}/shared-cache"]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(parts | {"namespace": "antiphon"}))
    (claim,) = of_kind(tmp_path, "PersistentVolumeClaim")
    claimed = {
        (deployment["metadata"]["name"], volume["persistentVolumeClaim"]["claimName"])
        for deployment in of_kind(tmp_path, "Deployment")
        for volume in deployment["spec"]["template"]["spec"]["volumes"]
        if "persistentVolumeClaim" in volume
    }
    assert claimed == {(f"antiphon-{s}", claim["metadata"]["name"]) for s in ("codec", "lm")}
    assert (applied := kubectl("apply", "-k", tmp_path)).returncode == 0, applied.stderr


@needs("kube-apiserver")
def test_each_of_several_models_has_its_own_pods_and_the_gateway_knows_them_all(kubectl):
    applied = kubectl("apply", "--validate=strict", "-k", DEPLOY / "kubernetes" / "several-models")
    assert applied.returncode == 0, applied.stderr
    (settings,) = of_kind("several-models", "ConfigMap")
    deployments = {one["metadata"]["name"]: one for one in of_kind("several-models", "Deployment")}

    def selected_by(labels):
        (name,) = (
            name
            for name, deployment in deployments.items()
            if labels.items() <= deployment["spec"]["template"]["metadata"]["labels"].items()
        )
        return name

    models = []
    for address in settings["data"]["ANTIPHON_LM"].split(","):
        name = address.partition(":")[0]
        service, scaler, budget = (
            next(one for one in of_kind("several-models", kind) if one["metadata"]["name"] == name)
            for kind in ("Service", "HorizontalPodAutoscaler", "PodDisruptionBudget")
        )
        assert selected_by(service["spec"]["selector"]) == name
        assert selected_by(budget["spec"]["selector"]["matchLabels"]) == name
        assert scaler["spec"]["scaleTargetRef"]["name"] == name
        (container,) = deployments[name]["spec"]["template"]["spec"]["containers"]
        assert container["envFrom"] == [{"configMapRef": {"name": settings["metadata"]["name"]}}]
        own = {variable["name"]: variable.get("value") for variable in container["env"]}
        models.append((settings["data"] | own)["ANTIPHON_MODEL"])
    assert models == ["demo", "demo-stt"]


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

    key = antiphon("keys", "add", "team", "--keys", tmp_path / "mnt" / "keys" / "keys.json").stdout

    containers = []
    for deployment in of_kind(overlay, "Deployment"):
        (container,) = (pod := deployment["spec"]["template"]["spec"])["containers"]
        own = {variable["name"]: variable.get("value", "secret") for variable in container["env"]}
        containers.append(container | {"environment": settings | own})
        assert pod["terminationGracePeriodSeconds"] > 10 + int(settings["ANTIPHON_DRAIN_TIMEOUT"])
    sandbox = ["bwrap", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
    sandbox += ["--bind", tmp_path / "mnt", "/mnt", "--bind", tmp_path / "hosts", "/etc/hosts"]
    command = [
        *sandbox,
        sys.executable,
        ROOT / "tests" / "support" / "kubelet.py",
        json.dumps(containers),
        key.strip(),
    ]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() == "three one four one five"


@needs("docker-compose")
def test_the_compose_file_builds_no_tag_twice_and_publishes_only_on_loopback():
    services = composed()
    assert sorted(services) == ["codec", "gateway", "lm"]
    assert {p["host_ip"] for s in services.values() for p in s.get("ports", [])} == {"127.0.0.1"}
    tags = [service.get("image", name) for name, service in services.items() if "build" in service]
    assert len(set(tags)) == len(tags) == len(services)


@needs("docker-compose")
def test_in_the_compose_file_callers_keys_are_not_the_services_token():
    codec, gateway, lm = (composed()[name]["environment"] for name in ("codec", "gateway", "lm"))
    assert (
        codec["ANTIPHON_TOKEN"] == lm["ANTIPHON_TOKEN"] == gateway["ANTIPHON_SERVICE_TOKEN"] == "s"
    )
    assert gateway["ANTIPHON_KEYS"] and not gateway["ANTIPHON_TOKEN"]


@needs("docker-compose")
@needs("kubectl")
def test_only_the_gateway_runs_in_the_image_without_torch():
    assert "\nFROM ${PYTHON} AS gateway\n" in (DEPLOY / "Dockerfile").read_text()
    targets = {name: service["build"]["target"] for name, service in composed().items()}
    assert targets == {"codec": "cpu", "lm": "cpu", "gateway": "gateway"}
    for overlay, target in zip(OVERLAYS, ("cpu", "cuda"), strict=True):
        images = {
            container["name"]: container["image"].removeprefix(f"antiphon:{__version__}-")
            for deployment in of_kind(overlay, "Deployment")
            for container in deployment["spec"]["template"]["spec"]["containers"]
        }
        assert images == {"codec": target, "lm": target, "gateway": "gateway"}


def test_the_cuda_image_looks_for_the_driver_where_gke_mounts_it():
    stages = (DEPLOY / "Dockerfile").read_text().split("\nFROM ")
    (cuda,) = (stage for stage in stages if re.match(r"\S+ AS cuda\n", stage))
    assert re.search(r"^ENV .*LD_LIBRARY_PATH=\S*/usr/local/nvidia/lib64", cuda, re.MULTILINE)


@needs("kubectl")
def test_the_adapter_asks_the_prometheus_that_may_scrape_the_pods():
    values = yaml.safe_load((DEPLOY / "monitoring" / "adapter-rules.yaml").read_text())
    namespace = urllib.parse.urlsplit(values["prometheus"]["url"]).hostname.split(".")[1]
    scraping = {
        "from": [
            {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}
        ],
        "ports": [{"port": "probes"}],
    }
    assert any(scraping in p["spec"].get("ingress", []) for p in of_kind("gpu", "NetworkPolicy"))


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
            # `increase` misses the event that creates a series, so each must exist beforehand.
            alerts = " ".join(alert["expr"] for alert in group["rules"])
            for series in set(re.findall(r"(?:antiphon|process)_\w+(?:{.*?})?", alerts)):
                wait_until(lambda series=series: ask("query", query=series)["result"], seconds=10)
            health = [alert["health"] for alert in ask("rules")["groups"][0]["rules"]]
            assert health == ["ok"] * len(group["rules"])
