"""The `page` fixture: a page in headless Chromium and in Firefox, driven through Selenium."""

import base64
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.common import ElementNotInteractableException, StaleElementReferenceException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

WAIT_TIMEOUT_SECONDS = 30
POLL_INTERVAL_SECONDS = 0.03
WINDOW_SIZE = (1366, 860)
EXECUTABLE_NAMES = {
    "chromium": (("chromium", "google-chrome"), "chromedriver"),
    "firefox": (("firefox-esr", "firefox"), "geckodriver"),
}
LOCAL_URL_PREFIXES = ("file:", "data:", "blob:", "http://127.0.0.1")
FIND_VISIBLE_ELEMENTS = """
  const [selector, text] = arguments;
  const elements = [...document.querySelectorAll(selector)].filter(
    (element) => element.checkVisibility({ visibilityProperty: true })
      && element.innerText?.includes(text ?? "") !== false);
"""


class Page:
    """One browser tab. Selectors are CSS, and match visible elements only."""

    def __init__(self, driver):
        self.driver = driver

    def open(self, url):
        self.driver.get(url)

    def reload(self):
        self.driver.refresh()

    def evaluate(self, function_body, *arguments):
        """Return the result of `function_body`, awaited if it is a promise."""
        return self.driver.execute_script(function_body, *arguments)

    def wait_until(self, condition, describe_failure=lambda: "condition is false"):
        deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        while not (value := condition()):
            assert time.monotonic() < deadline, f"timeout: {describe_failure()}"
            time.sleep(POLL_INTERVAL_SECONDS)
        return value

    def find_elements(self, selector, text=None):
        return self.evaluate(f"{FIND_VISIBLE_ELEMENTS} return elements;", selector, text)

    def get_texts(self, selector):
        script = f"{FIND_VISIBLE_ELEMENTS} return elements.map((element) => element.innerText);"
        return self.evaluate(script, selector, None)

    def get_text(self, selector):
        return "\n".join(self.get_texts(selector))

    def wait_for_element(self, selector, text=None):
        def describe_failure():
            return f"no {selector!r} with text {text!r}; page text: {self.get_text('body')!r}"

        return self.wait_until(lambda: self.find_elements(selector, text), describe_failure)[0]

    def wait_for_text(self, selector, text):
        self.wait_for_element(selector, text)

    def wait_for_count(self, selector, expected_count):
        self.wait_until(
            lambda: len(self.find_elements(selector)) == expected_count,
            lambda: f"expected {expected_count} of {selector!r}; got {self.get_texts(selector)}",
        )

    def click(self, selector, text=None):
        def try_click():
            try:
                self.wait_for_element(selector, text).click()
            except StaleElementReferenceException, ElementNotInteractableException:
                return False  # the page rendered the element again
            return True

        self.wait_until(try_click)

    def fill(self, selector, text):
        """Replace the field's content by typing."""
        field = self.wait_for_element(selector)
        field.send_keys(Keys.CONTROL, "a")
        field.send_keys(Keys.DELETE, text)

    def select(self, selector, value):
        self.wait_for_element(selector)
        Select(self.driver.find_element(By.CSS_SELECTOR, selector)).select_by_value(value)

    def create_actions(self):
        return ActionChains(self.driver, duration=0)

    def press(self, *keys):
        """Press characters or named keys, such as "Enter", "Escape" and "ArrowRight"."""
        codes = [
            key if len(key) == 1 else getattr(Keys, key.upper().replace("ARROW", "ARROW_"))
            for key in keys
        ]
        self.create_actions().send_keys(*codes).perform()

    def save_screenshot(self, path):
        self.driver.save_screenshot(str(path))

    def print_pdf(self, path):
        Path(path).write_bytes(base64.b64decode(self.driver.print_page()))

    @contextmanager
    def open_tab(self):
        """Direct this object's methods to a new tab, which is closed on exit."""
        original_handle = self.driver.current_window_handle
        self.driver.switch_to.new_window("tab")
        try:
            yield
        finally:
            self.driver.close()
            self.driver.switch_to.window(original_handle)


def start_browser(browser_name):
    """Return a WebDriver, or None if the browser or its driver is not on the PATH."""
    browser_names, driver_name = EXECUTABLE_NAMES[browser_name]
    browser_path = next(filter(None, map(shutil.which, browser_names)), None)
    # With both paths given, Selenium downloads nothing.
    if not browser_path or not (driver_path := shutil.which(driver_name)):
        return None
    if browser_name == "chromium":
        options = webdriver.ChromeOptions()
        for argument in ("--headless", "--no-sandbox", "--disable-dev-shm-usage"):
            options.add_argument(argument)
        driver_class, service = webdriver.Chrome, webdriver.ChromeService(driver_path)
    else:
        options = webdriver.FirefoxOptions()
        options.add_argument("--headless")
        driver_class, service = webdriver.Firefox, webdriver.FirefoxService(driver_path)
    options.binary_location = browser_path
    options.enable_bidi = True
    options.unhandled_prompt_behavior = "accept"
    driver = driver_class(options=options, service=service)
    driver.set_window_size(*WINDOW_SIZE)
    return driver


@pytest.fixture(scope="session", params=EXECUTABLE_NAMES)
def browser(request):
    driver = start_browser(request.param)
    if driver is None:
        pytest.skip(f"{request.param} or {EXECUTABLE_NAMES[request.param][1]} is not on the PATH")
    with driver:
        yield driver


@pytest.fixture
def page(browser):
    """Fails the test on a script error, or if the final page loaded a resource of another host."""
    page, script_errors = Page(browser), []
    handler_id = browser.script.add_javascript_error_handler(
        lambda entry: script_errors.append(entry.text)
    )
    yield page
    resource_urls = page.evaluate(
        "return performance.getEntriesByType('resource').map(e => e.name)"
    )
    if browser.current_url.startswith("http"):
        page.evaluate("sessionStorage.clear(); localStorage.clear()")
    page.open("about:blank")
    browser.script.remove_javascript_error_handler(handler_id)
    assert not script_errors, script_errors
    assert [url for url in resource_urls if not url.startswith(LOCAL_URL_PREFIXES)] == []
