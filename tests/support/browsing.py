"""The web page in a browser, with a fake microphone.

ANTIPHON_TEST_BROWSER may be `firefox`, and ANTIPHON_TEST_SCREENSHOTS names a folder.
"""

import contextlib
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import soundfile
from playwright.sync_api import expect, sync_playwright

from antiphon_runtime.settings import DEMO_CLIP

TEXT_FILE = {"name": "<b>a.wav", "mimeType": "audio/wav", "buffer": b"text"}
IS_FIREFOX = os.environ.get("ANTIPHON_TEST_BROWSER") == "firefox"
_PREFERENCES = {
    "media.autoplay.default": 0,
    "dom.events.testing.asyncClipboard": True,
}
_IS_NETWORK = re.compile(r"nosniff\)|t establish a connection")  # Firefox's own, not a script's
# This list replaces Playwright's own.
_UNWANTED_FEATURES = [
    # The browser's own bars, which are pages too, and take most of a new window's time.
    *("InitialWebUI", "PreloadTopChromeWebUI", "WebUIOmniboxAimPopup", "WebUIOmniboxPopup"),
    "WebUIReloadButton",
    # What would call other hosts.
    *("AimEnabled", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints"),
    *("HttpsUpgrades", "LensOverlay", "PreconnectToSearch"),
]
_FLAGS = [
    f"--disable-features={','.join(_UNWANTED_FEATURES)}",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--deny-permission-prompts",
    "--use-fake-device-for-media-stream",
]
expect.set_options(timeout=60_000)


def _speech():
    """What the microphone says: the demo's clip, after a second of silence."""
    samples, rate = soundfile.read(DEMO_CLIP)
    return np.pad(samples, (rate, 0)), rate


@contextlib.contextmanager
def open_browser(folder):
    soundfile.write(microphone := folder / "microphone.wav", *_speech())
    with sync_playwright() as playwright:
        if IS_FIREFOX:  # the system's own, driven over WebDriver BiDi
            yield playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=shutil.which("firefox"),
                firefox_user_prefs=_PREFERENCES,
            )
            return
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[*_FLAGS, f"--use-file-for-fake-audio-capture={microphone}%noloop"],
        )


class Tab:
    """The page as a user sees it. Its timers stand still until `wait` moves them on."""

    def __init__(self, browser, url, scripted=False, may_record=True, real_time=False, width=900):
        self.problems = []
        permissions = ["clipboard-read", "clipboard-write", *["microphone"] * may_record]
        self.context = browser.new_context(
            viewport={"width": width, "height": 740},
            permissions=[] if IS_FIREFOX else permissions,
        )
        self.page = page = self.context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda e: _IS_NETWORK.search(e.message) or self.problems.append(e))
        page.on("console", lambda m: "Content Security" in m.text and self.problems.append(m.text))
        page.on(
            "request",
            lambda r: r.url.removeprefix("blob:").startswith(url) or self.problems.append(r.url),
        )
        script = Path(__file__).with_name("page_stand_ins.js").read_text()
        if IS_FIREFOX:  # whose own fake microphone only hums
            samples = np.round(_speech()[0], 5).tolist() if may_record else None
            script += f"window.microphoneSamples = {json.dumps(samples)};"
        if scripted:
            script += "WebSocket = ScriptedSocket; XMLHttpRequest = ScriptedUpload;"
        page.add_init_script(f"if (navigator.mediaDevices) {{ {script} }}")  # not on a blank page
        if not real_time:
            page.clock.install(time=0)
            page.clock.pause_at(3600)
        page.goto(url)
        self.status, self.alert = page.get_by_role("status"), page.get_by_role("alert")
        self.results = page.get_by_role("article")
        self.log = self.results.first.get_by_role("log")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def until(self, condition):
        self.page.wait_for_function(f"() => {condition}", polling=20)

    def wait(self, seconds):
        self.page.clock.run_for(round(1000 * seconds))

    def start(self, name="Dictate"):
        """Starts a call on the microphone, and waits until that has heard something."""
        self.page.evaluate("window.capturedSamples = 0")
        self.button(name).click()
        self.until("capturedSamples > 0")

    def choose_file(self, file, button="Send a file"):
        if IS_FIREFOX:  # which opens no second chooser under BiDi
            expect(self.button(button)).to_be_enabled()
            self.button(button).locator("+ input").set_input_files(file)
            return
        with self.page.expect_file_chooser() as chooser:
            self.button(button).click()
        chooser.value.set_files(file)

    def emit(self, *events):
        """Has the scripted socket's server send these."""
        self.until("window.socket?.readyState < 2")
        self.page.evaluate("events => socket.emit(...events)", events)

    def expect_microphone_released(self):
        self.until("microphones.length && microphones.every(one => one.readyState === 'ended')")

    def save(self, what, result=None):
        """The name and the path of one of a result's downloads; by default, of the latest's."""
        with self.page.expect_download() as download:
            (result or self.results.first).get_by_text(f"Save {what}").click()
        name = re.sub(r"\(\d+\)", "", download.value.suggested_filename)  # Firefox numbers repeats
        return name, download.value.path()

    def saved_text(self, what="text", result=None):
        return self.save(what, result)[1].read_text()

    def saved_audio(self, result=None):
        return soundfile.read(self.save("audio", result)[1], always_2d=True)[0]

    def photograph(self, name):
        page = self.page
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "it overflows"
        if folder := os.environ.get("ANTIPHON_TEST_SCREENSHOTS"):
            for scheme in ("dark", "light"):
                page.emulate_media(color_scheme=scheme)
                page.screenshot(path=Path(folder) / f"{name}-{scheme}.png", full_page=True)
