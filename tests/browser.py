"""A shared Chromium instance, and pages that fail a test if their console logs an error."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PHONE = {"viewport": {"width": 375, "height": 740}, "is_mobile": True, "has_touch": True}
DESKTOP = {"viewport": {"width": 1200, "height": 900}}
#: The prefix of Chromium's console message for a failed request.
_FAILED_REQUEST_PREFIX = "Failed to load resource"


@contextmanager
def start_chromium():
    """Yield a Chromium browser. If it is not installed, skip the test, or fail in CI."""
    executable_names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, executable_names)), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("Install Chromium to test the pages.")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@contextmanager
def open_browser_page(browser, device=PHONE, *, requests_may_fail=False, **options):
    """Yield a page in a new browser context. `options` go to Playwright's `new_context`."""
    errors = []

    def record_error(message):
        is_expected = requests_may_fail and message.text.startswith(_FAILED_REQUEST_PREFIX)
        if message.type == "error" and not is_expected:
            errors.append(f"{message.text} ({message.location['url']})")

    with browser.new_context(**device | options) as context:
        context.on("console", record_error)
        context.on("weberror", lambda failure: errors.append(str(failure.error)))
        yield context.new_page()
    assert errors == [], errors
