import shutil

import onnx
import pytest

from gepass.cli import main
from tests.support.plans import parse_model


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        if request.param == "chromium":
            yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
        else:  # The system's own, through WebDriver BiDi.
            path = shutil.which("firefox-esr") or shutil.which("firefox")
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)


@pytest.fixture
def open_plan(browser, tmp_path, monkeypatch):
    """Opens the page of `gepass run --html`, offline. It must log nothing and fetch nothing."""
    problems = []
    # Firefox cannot be put offline from here, so there only its requests are watched.
    offline = {"offline": True} if browser.browser_type.name == "chromium" else {}
    page = browser.new_page(**offline, viewport={"width": 1280, "height": 800})
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on(
        "request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or problems.append(r)
    )

    def show(model, rules, *options, command="run"):
        if isinstance(model, str | onnx.ModelProto):
            onnx.save(parse_model(model) if isinstance(model, str) else model, tmp_path / "m.onnx")
            model = tmp_path / "m.onnx"
        (tmp_path / "rules.ge").write_text(rules, "utf-8")
        arguments = [tmp_path / "rules.ge", model, "--html", tmp_path / "plan.html", *options]
        monkeypatch.setattr("sys.argv", ["gepass", command, *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        assert not stopped.value.code
        page.goto((tmp_path / "plan.html").as_uri())
        page.wait_for_selector(".box")
        return page

    yield show
    page.close()
    assert problems == []
