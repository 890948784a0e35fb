"""The dashboard in real Chromium. Leaving a `dashboard` block fails if a script threw, the
content security policy stopped something, or a request went anywhere but to the server."""

import atexit
import contextlib
import functools
import importlib.util
import shutil

from lib.tap import equal, need

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 60_000  # only ends a hung test


def playwright():
    need(shutil.which("chromium") and importlib.util.find_spec("playwright"), "tools/setup/browser")
    return importlib.import_module("playwright.sync_api")


def expect(subject):
    return playwright().expect(subject)


@functools.cache
def chromium():
    playwright().expect.set_options(timeout=PATIENCE_MS)
    driver = playwright().sync_playwright().start()
    atexit.register(driver.stop)
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
    atexit.register(browser.close)
    return browser


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


@contextlib.contextmanager
def dashboard(server, place="", token=None, **options):
    """Signed in as the admin, or with `token`; with "" not at all."""
    faults = []

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def on_request(request):
        if not request.url.startswith(server.url + "/") or server.token in request.url:
            faults.append(request.url)

    usual = {"viewport": {"width": 1280, "height": 800}, "locale": "en-GB", "timezone_id": "UTC"}
    with chromium().new_context(**usual | options) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", on_console)
        page.on("request", on_request)
        page.goto(f"{server.url}/#/{place}")
        if token != "":
            sign_in(page, token or server.token)
            expect(page.get_by_role("status")).to_have_text("Live")
        yield page
    equal(faults, [])
