"""One deployment for several teams: keys, limits, usage, certificates and traces."""

import asyncio
import contextlib
import datetime
import itertools
import json
import os
import signal
import ssl
from types import SimpleNamespace

import aiohttp
import msgpack
import psutil
import pytest
import requests
import soundfile
import trustme

from antiphon import Busy, Denied, Tls
from antiphon_runtime.access.keys import Key, describe_keys, hash_of
from antiphon_runtime.settings import DEMO_CLIP
from collector import collector
from helpers import Feed, Servers, antiphon, free_port, gateway, serve, wait_until
from wire import SAID, clip, connect, digits_alone, socket_status

SECONDS = soundfile.info(DEMO_CLIP).duration
LIMITS = {"red": {"max_calls": 1}, "blue": {}, "green": {"models": ("other",)}, "grey": {}}


def secret(name):
    return f"secret-of-{name}"


def write_keys(file, without=None):
    keys = [Key(name, hash_of(secret(name)), **own) for name, own in LIMITS.items()]
    (new := file.with_suffix(".new")).write_text(
        json.dumps(describe_keys(key for key in keys if key.name != without))
    )
    new.replace(file)


def issue(folder, year):
    """Replaces the authority and the certificate that every process has."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1", not_after=datetime.datetime(year, 1, 1))
    certificate.cert_chain_pems[0].write_to_path(folder / "cert")
    certificate.private_key_pem.write_to_path(folder / "key")
    authority.cert_pem.write_to_path(folder / "ca")
    return datetime.datetime(year, 1, 1, tzinfo=datetime.UTC).timestamp()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Services with mutual TLS, and a gateway of two workers. All of them are traced."""
    folder, probes = tmp_path_factory.mktemp("site"), free_port()
    issue(folder, 2040)
    write_keys(keys := folder / "keys.json")
    shared = {f"tls_{name}": folder / name for name in ("cert", "key", "ca")} | {"keys": keys}
    with contextlib.ExitStack() as stack:
        traces = stack.enter_context(collector())
        with pytest.MonkeyPatch.context() as patch:
            for name, value in traces.variables.items():
                patch.setenv(name, value)
            own = {"token": "inner", "tls_client_ca": folder / "ca", "metrics_port": 0}
            services = stack.enter_context(serve("demo-stt", **shared, **own))
            own = {"service_token": "inner", "workers": 2, "metrics_port": probes}
            url, process = stack.enter_context(gateway(services, **shared, **own))
        services.metrics["gateway"], services.processes["gateway"] = f"127.0.0.1:{probes}", process
        tls = Tls(folder / "ca", folder / "cert", folder / "key")
        yield SimpleNamespace(
            folder=folder,
            keys=keys,
            url=url,
            services=services,
            traces=traces,
            session=lambda name: services.session(token=secret(name), tls=tls),
        )


def upload(site, name, **headers):
    url, headers = f"{site.url}/v1/audio/transcriptions", headers | {"kyutai-api-key": secret(name)}
    files = {"file": DEMO_CLIP.read_bytes()}
    return requests.post(url, files=files, headers=headers, verify=site.folder / "ca")


@contextlib.asynccontextmanager
async def dictating(site, name, **headers):
    trust = ssl.create_default_context(cafile=site.folder / "ca")
    url = f"{site.url}/api/asr-streaming?auth_id={secret(name)}"
    async with connect(url, ssl=trust, headers=headers) as socket:
        assert msgpack.unpackb(await socket.receive_bytes()) == {"type": "Ready"}
        yield socket


async def say(socket, frames):
    await socket.send_bytes(msgpack.packb({"type": "Audio", "pcm": frames.ravel().tolist()}))


async def words_from(socket):
    await socket.send_bytes(msgpack.packb({"type": "Marker", "id": 1}))
    words = []
    while (message := msgpack.unpackb(await socket.receive_bytes()))["type"] != "Marker":
        words += [message["text"]] if message["type"] == "Word" else []
    return " ".join(words)


def usage(site, name, service="lm"):
    labels = f'{{direction="in",key="{name}",model="demo-stt"'
    prefix = "gateway_" * (service == "gateway")
    return site.services.metric(service, f"{prefix}audio_seconds_total{labels}")


def test_one_key_is_at_its_limit_in_every_worker_and_another_is_served(site):
    async def call():
        async with dictating(site, "red"):
            refusals = await asyncio.to_thread(lambda: [upload(site, "red") for _ in range(8)])
            assert {refusal.status_code for refusal in refusals} == {429}
            assert (await asyncio.to_thread(upload, site, "blue")).json()["text"] == SAID

    asyncio.run(call())
    wait_until(lambda: upload(site, "red").status_code == 200)
    assert [upload(site, name).status_code for name in ("green", "absent")] == [403, 401]
    listing = {"headers": {"kyutai-api-key": secret("green")}, "verify": site.folder / "ca"}
    assert requests.get(f"{site.url}/v1/models", **listing).json()["data"] == []


def test_the_services_hold_keys_to_their_limits_too(site):
    with site.session("red").stream(feed := Feed(clip()[0])) as call:
        next(call)
        with pytest.raises(Busy, match="red is at its limit"):
            next(site.session("red").stream(clip()[0]))
        assert site.session("red").info().lm.slots.free == 0
        assert len(list(site.session("blue").transcribe(DEMO_CLIP, turns=False))) == 5
    feed.end()
    assert list(site.session("red").stream(clip()[0]))
    with pytest.raises(Denied, match="may not use this model"):
        next(site.session("green").stream(clip()[0]))


def test_usage_is_the_audio_that_was_sent_whole_or_until_a_hang_up(site):
    async def hang_up():
        async with dictating(site, "blue") as socket:
            await say(socket, clip()[:50])
            while msgpack.unpackb(await socket.receive_bytes()).get("step_idx") != 49:
                pass

    before = [usage(site, "blue", "gateway"), usage(site, "token")]
    upload(site, "blue")
    asyncio.run(hang_up())
    wait_until(lambda: not site.services.metric("gateway", "gateway_open_calls"))
    wait_until(lambda: not site.services.metric("lm", "slots_in_use"))
    assert usage(site, "blue", "gateway") - before[0] == pytest.approx(SECONDS + 4)
    assert usage(site, "token") - before[1] == pytest.approx(SECONDS + 4, abs=0.08)


def test_a_key_is_revoked_and_the_certificates_replaced_while_another_call_runs_on(site):
    async def call():
        async with dictating(site, "grey") as revoked, dictating(site, "blue") as other:
            await say(other, digits_alone()[:20])
            write_keys(site.keys, without="grey")
            expiry = issue(site.folder, 2041)
            for process in site.services.processes.values():
                process.send_signal(signal.SIGHUP)
            while (last := await revoked.receive()).type != aiohttp.WSMsgType.CLOSE:
                pass
            assert (last.data, last.extra) == (1008, "the key has been revoked")
            name = 'certificate_expiry_timestamp_seconds{certificate="own"}'
            for service in site.services.metrics:
                await asyncio.to_thread(
                    wait_until, lambda s=service: site.services.metric(s, name) == expiry
                )
            await say(other, digits_alone()[20:])
            assert await words_from(other) == SAID

    direct = site.session("grey").stream(feed := Feed(clip()[0]))
    next(direct)
    asyncio.run(call())
    with pytest.raises(Denied, match="revoked"):
        next(direct)
    feed.end()
    assert [upload(site, name).status_code for name in ("grey", "blue")] == [401, 200]
    # A new connection, which each side can make only with the new authority's certificates.
    renewed = Tls(site.folder / "ca", site.folder / "cert", site.folder / "key", "127.0.0.1")
    assert site.services.session(token="inner", tls=renewed).info().lm.model == "demo-stt"


def test_a_call_is_one_trace_in_which_a_frozen_lm_is_plainly_the_cause(site):
    trace, lm = "ab" * 16, psutil.Process(site.services.processes["lm"].pid)

    async def call():
        async with dictating(site, "blue", traceparent=f"00-{trace}-{'cd' * 8}-01") as socket:
            await say(socket, digits_alone()[:8])
            while msgpack.unpackb(await socket.receive_bytes()).get("step_idx") != 7:
                pass
            lm.suspend()
            await say(socket, digits_alone()[8:])
            await asyncio.sleep(1.5)
            lm.resume()
            assert await words_from(socket) == SAID

    def spans():
        found = [span for span in site.traces.spans if span.trace == trace]
        ends = {"GET /api/asr-streaming", "codec Encode", "lm Generate"}
        return found if ends <= {span.name for span in found} else None

    asyncio.run(call())
    by_name = {span.name: span for span in wait_until(spans)}
    path = ["lm Generate", "Generate", "call", "GET /api/asr-streaming"]
    assert all(by_name[a].parent == by_name[b].id for a, b in itertools.pairwise(path))
    assert by_name[path[-1]].parent == "cd" * 8
    assert by_name[path[-1]].attributes["antiphon.key"] == "blue"
    assert {span.service for span in spans()} == {f"antiphon-{s}" for s in site.services.metrics}
    stall = max((span for span in spans() if span.error), key=lambda span: span.seconds)
    assert (stall.name, stall.parent) == ("stall", by_name["Generate"].id)
    assert stall.error.startswith("the LM service at")
    assert "first audio" in by_name and len(spans()) < 16
    told = b"".join(site.traces.bodies).decode("latin-1")
    told += "".join(site.services.get(service, "/metrics")[1] for service in site.services.metrics)
    assert "secret-of" not in told and "three" not in told and "inner" not in told


def test_a_client_starts_its_own_trace(site):
    files = {
        f"ANTIPHON_TLS_{name.upper()}": str(site.folder / name) for name in ("ca", "cert", "key")
    }
    environment = os.environ | site.traces.variables | files | {"ANTIPHON_TOKEN": secret("blue")}
    assert antiphon("transcribe", DEMO_CLIP, *site.services.flags, env=environment).returncode == 0
    (root,) = [s for s in site.traces.spans if s.service == "antiphon-client" and not s.parent]
    wait_until(lambda: any(s.name == "queue" and s.trace == root.trace for s in site.traces.spans))


def test_a_gateway_whose_token_is_refused_is_not_ready(site):
    tls = {f"tls_{name}": site.folder / name for name in ("cert", "key", "ca")}
    with gateway(site.services, **tls, service_token="wrong", metrics_port=(port := free_port())):
        probes = Servers("", "", {}, {"gateway": f"127.0.0.1:{port}"})
        wait_until(lambda: probes.get("gateway", "/readyz")[0] == 503)
    assert site.services.get("gateway", "/readyz")[0] == 200


def test_a_gateway_that_drains_says_so_and_its_log_names_each_key(running, tmp_path, capfd):
    async def call():
        async with connect(f"{url}/api/asr-streaming?auth_id={secret('red')}") as socket:
            await say(socket, clip()[:25])
            while msgpack.unpackb(await socket.receive_bytes()).get("step_idx") != 24:
                pass
            process.terminate()
            while (last := await socket.receive()).type != aiohttp.WSMsgType.CLOSE:
                pass
        return last

    write_keys(keys := tmp_path / "keys.json")
    with gateway(running("demo-stt"), keys=keys, drain_timeout=0.1) as (url, process):
        assert socket_status(f"{url}/api/asr-streaming?auth_id={secret('absent')}") == 401
        last = asyncio.run(call())
        assert process.wait() == 0
    assert last.data == 1012 and last.extra.startswith("the gateway is restarting")
    log = capfd.readouterr().err
    line = json.loads([line for line in log.splitlines() if "request ended" in line][-1])
    assert (line["status"], line["key"]) == (503, "red")
    assert line["audio_seconds"] == {"demo-stt": {"in": 2, "out": 0}}
    assert "secret-of" not in log
