"""Each alert under `promtool`, on made-up histories with a sample every minute."""

import json
import subprocess

import pytest
import yaml

from helpers import ROOT, needs

ALERTS = ROOT / "deploy" / "monitoring" / "alerts.yaml"


def of_pod(name, pod="lm-0", namespace="a", **labels):
    labels |= {"namespace": namespace, "pod": pod}
    return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


def ready(service, number=0, **labels):
    return of_pod("antiphon_ready", f"{service}-{number}", service_name=service, **labels)


BUSY, BROKEN = (of_pod("antiphon_refusals_total", reason=r) for r in ("busy", "broken"))
FAILED = of_pod("antiphon_streams_total", status="INTERNAL")
LATE, LAG = of_pod("antiphon_late_frames_total"), of_pod("antiphon_lag_seconds")
RESUMES, STARTED = of_pod("antiphon_resumes_total"), of_pod("process_start_time_seconds")
LOAD = of_pod("antiphon_load", service_name="lm")
EXPIRY = of_pod("antiphon_certificate_expiry_timestamp_seconds", certificate="own")
# In promtool's notation, "1+2x3" is 1 3 5 7, and "_" is a missing sample.
HEALTHY = {
    ready("codec"): "1x90",
    ready("lm"): "1x90",
    of_pod("antiphon_frames_total"): "0+1000x90",
    of_pod("antiphon_streams_total", status="CANCELLED"): "0+10x90",
    LATE: "0+5x90",
    BUSY: "0+3x90",
    RESUMES: "0+3x90",
    BROKEN: "0x90",
    FAILED: "0x90",
    LAG: "0.5x90",
    LOAD: "0.6x90",
    STARTED: "100x90",
    EXPIRY: "9000000x90",
}
# What differs from the above, the alert that it raises, and at which minutes that fires or not.
STORIES = {
    "no pod is ready": ({ready("lm"): "1x9 0x10 1x9"}, "NoReadyReplica", [12, 20], [11, 21]),
    "the pods are gone": ({ready("lm"): "1x9 stale"}, "NoReadyReplica", [12, 60, 80], [11]),
    "the LM never ran": ({ready("lm"): "_"}, "NoReadyReplica", [2, 80], [1]),
    "the codec never ran": ({ready("codec"): "_"}, "NoReadyReplica", [2, 80], [1]),
    "the pod keeps crashing": (
        {ready("lm"): "1x9" + " 0 stale" * 5}, "NoReadyReplica", [12, 13, 14, 15], [11],
    ),
    "only another namespace has pods": (
        {ready("lm"): "1x9 stale", ready("lm", namespace="b"): "1x90"}, "NoReadyReplica", [12], [],
    ),
    "a pod takes over from another": (
        {ready("lm"): "1x9 0 stale", ready("lm", 1): "_x5 0x3 1x90"}, None, [], [12, 20, 80],
    ),
    "another program restarts": (
        {of_pod("process_start_time_seconds", "other"): "1x9 2x9"}, None, [], [10, 15],
    ),
    "callers are refused": ({BUSY: "0+30x90"}, "CallsRefused", [15], [9]),
    "frames are late": ({LATE: "0+20x90"}, "FramesLate", [15], [9]),
    "calls fall behind": ({LAG: "0x9 2x2 0x9"}, "FallingBehind", [11], [10, 13]),
    "one stream fails": ({FAILED: "0x9 1x90"}, "StepsFailing", [10, 18], [9, 21]),
    "a device breaks": ({BROKEN: "0x9 1 stale"}, "DeviceBroken", [10, 18], [9, 21]),
    "it exits between two scrapes": ({STARTED: "100x9 700x90"}, "ReplicaRestarted", [10], [9, 26]),
    "calls keep moving": ({RESUMES: "0+30x90"}, "CallsKeepMoving", [35], [29]),
    "there is no room for a drain": ({LOAD: "0.9x90"}, "NearlyFull", [15], [14]),
    "it is renewed late": ({EXPIRY: "500000x20 9000000x70"}, "CertificateExpiring", [15], [5, 25]),
}  # fmt: skip


def test_every_alert_has_a_story():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    told = {f"Antiphon{alert}" for _, alert, _, _ in STORIES.values() if alert}
    assert told == {rule["alert"] for rule in group["rules"]}


@needs("promtool")
@pytest.mark.parametrize("story", STORIES)
def test_an_alert_fires_once_when_it_should_and_no_other_does(tmp_path, story):
    changes, alert, firing, quiet = STORIES[story]
    once = [{"labels": f'{{alertname="Antiphon{alert}"}}', "value": 1}]
    test = {
        "interval": "1m",
        "input_series": [{"series": s, "values": v} for s, v in (HEALTHY | changes).items()],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{minute}m",
                "exp_samples": once if minute in firing else [],
            }
            for minute in firing + quiet
        ],
    }
    (file := tmp_path / "test").write_text(
        json.dumps({"rule_files": [str(ALERTS)], "tests": [test]})
    )
    result = subprocess.run(["promtool", "test", "rules", file], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
