"""Drives headless Chromium and Firefox, for the tests and the benchmark of the HTML page."""

import json
import os
import select
import shutil
import signal
import socket
import struct
import subprocess
import time
from contextlib import suppress
from itertools import count, cycle
from operator import xor

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
FIREFOX = next(filter(None, map(shutil.which, ("firefox-esr", "firefox"))), None)
TIMEOUT = 60
_FLAGS = (
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
)
_PREFERENCES = {
    "network.dns.disabled": True,
    "network.process.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "dom.w3c_touch_events.enabled": 1,
    "general.smoothScroll": False,
}
_KEYS = {
    "Tab": (9, "\ue004"),
    "Enter": (13, "\ue006"),
    "ArrowLeft": (37, "\ue012"),
    "ArrowUp": (38, "\ue013"),
    "ArrowRight": (39, "\ue014"),
    "ArrowDown": (40, "\ue015"),
    "Control": (17, "\ue009"),
}
"""As Chromium's protocol and WebDriver name them."""
_DRAWN = """new Promise((resolve) => {
    const look = () => document.querySelector("#figure[hidden]") ? setTimeout(look, 5) : painted();
    const painted = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() / 1000)));
    look();
})"""


class _Browser:
    """Both protocols are JSON: numbered calls, their answers, and events in between."""

    def __init__(self, process):
        self._process, self._ids, self.events = process, count(1), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process, suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def call(self, method, session=None, **params):
        message = {"id": next(self._ids), "method": method, "params": params}
        self._write(json.dumps(message | ({"sessionId": session} if session else {})).encode())
        while (answer := self.receive()).get("id") != message["id"]:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def receive(self):
        if "method" in (message := json.loads(self._read())):
            self.events.append(message)
        return message


class Chromium(_Browser):
    """Over its debugging pipe."""

    def __init__(self, profile):
        # Chromium reads commands from descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", CHROMIUM, *_FLAGS]
        process = subprocess.Popen(
            [*command, f"--user-data-dir={profile}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        super().__init__(process)
        self._unread = b""

    def open(self, path, **how):
        return _ChromiumTab(self, path, **how)

    def _write(self, text):
        self._process.stdin.write(text + b"\0")

    def _read(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], TIMEOUT)[0], "Chromium hung"
            self._unread += (data := self._process.stdout.read(1 << 20))
            assert data, "Chromium ended"
        text, _, self._unread = self._unread.partition(b"\0")
        return text


class Firefox(_Browser):
    """Over WebDriver BiDi, which it serves only as a WebSocket, on a loopback port of its choosing."""

    def __init__(self, profile):
        lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in _PREFERENCES.items())
        (profile / "user.js").write_text("".join(lines))
        command = [FIREFOX, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port=0"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        super().__init__(
            subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}, start_new_session=True, **quiet)
        )
        self._stream = None
        try:
            self._connect(self._await_port(profile / "WebDriverBiDiServer.json"))
            self.call("session.new", capabilities={})
            self.call("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"])
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self._stream:
            self._stream.close()
        super().__exit__()

    def open(self, path, **how):
        return _FirefoxTab(self, path, **how)

    def _await_port(self, path):
        deadline = time.monotonic() + TIMEOUT
        while True:
            with suppress(FileNotFoundError, ValueError):
                return json.loads(path.read_text())["ws_port"]
            assert self._process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
            time.sleep(0.05)

    def _connect(self, port):
        with socket.create_connection(("127.0.0.1", port), TIMEOUT) as connection:
            self._stream = connection.makefile("rwb")
        self._stream.write(
            f"GET /session HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\nSec-WebSocket-Version: 13\r\n\r\n".encode()
        )
        self._stream.flush()
        assert b" 101 " in (status := self._stream.readline()), status
        while self._stream.readline().strip():
            pass

    def _write(self, text):
        """As one final text frame, which a client must mask."""
        text = text.ljust(126)  # the least that may have a length of two bytes
        mask = os.urandom(3) + b"\1"  # Firefox takes a mask of zeros for none
        self._stream.write(struct.pack("!BBH", 0x81, 0x80 | 126, len(text)) + mask + bytes(map(xor, text, cycle(mask))))
        self._stream.flush()

    def _read(self):
        text, is_final = b"", False
        while not is_final:
            head = self._stream.read(2)
            assert head, "Firefox ended"
            is_final, length = head[0] & 0x80, head[1]
            if length >= 126:
                length = int.from_bytes(self._stream.read(2 if length == 126 else 8))
            text += self._stream.read(length)
        return text


class _Tab:
    """A file, opened and drawn."""

    @property
    def requests(self):
        """Other than for the page itself and inline data, such as the font that Firefox draws its markers with."""
        urls = [event["request"]["url"] for event in self._events(self._REQUEST)]
        return [url for url in urls if not url.startswith((self.url, "data:"))]

    def text(self, selector):
        """As a reader sees it."""
        return self.evaluate(f"document.querySelector({selector!r}).innerText")

    def count(self, selector):
        return self.evaluate(f"document.querySelectorAll({selector!r}).length")

    def box(self, selector):
        return self.evaluate(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")

    def focus(self, selector):
        self.evaluate(f"document.querySelector({selector!r}).focus()")

    def has_focus(self, selector):
        return self.evaluate(f"document.activeElement.matches({selector!r})")

    def settle(self):
        """Until what a resize or a move has changed is drawn."""
        self.evaluate(_DRAWN)
        self.evaluate(_DRAWN)

    def is_shown(self, selector):
        """Not within a closed fold."""
        return self.evaluate(f"document.querySelector({selector!r}).checkVisibility()")

    def wait_for(self, condition):
        deadline = time.monotonic() + TIMEOUT / 4
        while not self.evaluate(f"Boolean({condition})"):
            assert time.monotonic() < deadline, condition
            time.sleep(0.02)

    def click(self, selector):
        self.evaluate(f"document.querySelector({selector!r}).scrollIntoView({{block: 'nearest'}})")
        x, y = centre(self.box(selector))
        self.drag(x, x, y)

    def clipboard(self):
        """As a user gets it, by pasting."""
        self.evaluate("document.body.appendChild(document.createElement('textarea')).focus()")
        self._paste()
        self.wait_for("document.activeElement.value")
        return self.evaluate("(field => (field.remove(), field.value))(document.activeElement)")


def centre(box):
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


class _ChromiumTab(_Tab):
    _REQUEST = "Network.requestWillBeSent"

    def __init__(self, browser, path, *, width=1280, height=1600, scheme="light", script=True, fragment=""):
        self._browser = browser
        self._target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = browser.call("Target.attachToTarget", targetId=self._target, flatten=True)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self._call(f"{domain}.enable")
        self.resize(width, height)
        self._call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self._call("Emulation.setScriptExecutionDisabled", value=not script)
        self.url = path.resolve().as_uri()
        browser.events.clear()
        self._call("Page.navigate", url=self.url + fragment)
        while not self._events("Page.loadEventFired"):
            browser.receive()
        self.seconds = self.evaluate(_DRAWN) if script else None
        """From the start of navigation to the first frame with the timeline in it."""

    def close(self):
        self._browser.call("Target.closeTarget", targetId=self._target)

    def resize(self, width, height):
        self._call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    @property
    def errors(self):
        return self._events("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")

    def evaluate(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def hover(self, x, y):
        self._call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)

    def drag(self, start, end, y):
        self.hover(start, y)
        for kind, x in (("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)):
            self._call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def tap(self, x, y):
        self._call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
        self._call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def press(self, *keys):
        for key in keys:
            code, text = _KEYS.get(key, [0])[0], "\r" if key == "Enter" else ""
            self._call("Input.dispatchKeyEvent", type="keyDown", key=key, windowsVirtualKeyCode=code, text=text)

    def type(self, text):
        self._call("Input.insertText", text=text)

    def _paste(self):
        self._call("Input.dispatchKeyEvent", type="keyDown", commands=["paste"])

    def _call(self, method, **params):
        return self._browser.call(method, self._session, **params)

    def _events(self, *methods):
        ours = (event for event in self._browser.events if event.get("sessionId") == self._session)
        return [event["params"] for event in ours if event["method"] in methods]


class _FirefoxTab(_Tab):
    _REQUEST = "network.beforeRequestSent"

    def __init__(self, browser, path, *, width=1280, height=1600, fragment=""):
        self._browser, self.url = browser, path.resolve().as_uri()
        self._context = browser.call("browsingContext.create", type="tab")["context"]
        browser.events.clear()
        self.resize(width, height)
        self._call("browsingContext.navigate", url=self.url + fragment, wait="complete")
        self.seconds = self.evaluate(_DRAWN)

    def close(self):
        self._call("browsingContext.close")

    def resize(self, width, height):
        self._call("browsingContext.setViewport", viewport={"width": width, "height": height})

    @property
    def errors(self):
        return self._events("log.entryAdded")

    def evaluate(self, expression):
        """By way of JSON, since BiDi wraps every value in its type."""
        expression = f"Promise.resolve({expression}).then((value) => JSON.stringify(value ?? null))"
        target = {"context": self._context}
        answer = self._browser.call("script.evaluate", expression=expression, target=target, awaitPromise=True)
        assert answer["type"] == "success", answer
        return json.loads(answer["result"]["value"])

    def hover(self, x, y):
        self._point("mouse", _move(x, y))

    def drag(self, start, end, y):
        self._point("mouse", _move(start, y), _DOWN, _move(end, y), _UP)

    def tap(self, x, y):
        self._point("touch", _move(x, y), _DOWN, _UP)

    def press(self, *keys):
        self._keys((kind, key) for key in keys for kind in ("keyDown", "keyUp"))

    def type(self, text):
        self.press(*text)

    def _paste(self):
        self._keys([("keyDown", "Control"), ("keyDown", "v"), ("keyUp", "v"), ("keyUp", "Control")])

    def _point(self, device, *actions):
        source = {"type": "pointer", "id": device, "parameters": {"pointerType": device}, "actions": actions}
        self._call("input.performActions", actions=[source])

    def _keys(self, strokes):
        actions = [{"type": kind, "value": _KEYS.get(key, [key])[-1]} for kind, key in strokes]
        self._call("input.performActions", actions=[{"type": "key", "id": "keys", "actions": actions}])

    def _call(self, method, **params):
        return self._browser.call(method, context=self._context, **params)

    def _events(self, method):
        events = (event["params"] for event in self._browser.events if event["method"] == method)
        return [event for event in events if event.get("source", event).get("context") == self._context]


_DOWN, _UP = ({"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp"))


def _move(x, y):
    return {"type": "pointerMove", "x": round(x), "y": round(y)}
