"""The page in Chromium: its controls, a phone, paper and the dark theme."""

import base64
import io
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from support.browser import show, start_chromium
from support.episode_files import events_at, picture, rig, write
from support.report_cases import converted
from support.simulated import simulated

from mvsec_bridge.report import write_report
from mvsec_bridge.report.measurements import measure
from mvsec_bridge.text.config import load_settings

PHONE_PX, A4_PX, TABLET_PX = 390, 718, 834
LONG_NAME = "2027-01-02_second_floor_corridor_with_the_lights_off_take_0007"
HOT_XY = 5, 7


@pytest.fixture(scope="module")
def chromium():
    with start_chromium() as driver:
        yield driver


@pytest.fixture
def browser(chromium):
    yield chromium
    # The page's policy blocks every request, and logs it as an error, as a script's error is.
    assert chromium.get_log("browser") == []


def reported(dataset):
    write_report(dataset, page := dataset.with_suffix(".html"))
    return page


@pytest.fixture(scope="module")
def flight(chromium):
    """A stereo flight whose IMU is 20 ms late."""
    streams = "events,images,imu_left,pose,depth_rect_left"
    return reported(
        converted(
            simulated(seconds=2, event_rate=50_000, streams=streams, time_offsets="imu_left=0.02")
        )
    )


@pytest.fixture(scope="module")
def many(chromium, tmp_path_factory):
    """Nine episodes: 0 has a hot pixel, 1 is unfinished, and 8 has no frames."""
    dataset = tmp_path_factory.mktemp("many") / "dataset"
    write(dataset, (with_hot_pixel(start_ms) for start_ms in range(0, 4000, 50)))
    write(dataset, rig(0, 100))
    for index in range(2, 9):
        write(
            dataset,
            [picture("image_left", 0)],
            require="depth" * (index == 8),
            trajectory=LONG_NAME,
        )
    manifest = dataset / "episodes" / "000001.json"
    manifest.write_text(manifest.read_text().replace('"finished"', '"open"'))
    return reported(dataset)


def with_hot_pixel(start_ms):
    arrival = events_at(start_ms + np.arange(0, 50, 0.1))
    events, is_hot = arrival.sample, np.arange(500) % 5 == 0
    x, y = np.random.default_rng(start_ms).integers([[32], [24]], size=(2, 500), dtype=np.uint16)
    x[is_hot], y[is_hot] = HOT_XY
    return arrival._replace(sample=replace(events, x=x, y=y))


def one(browser, selector):
    return browser.find_element("css selector", selector)


def visible(browser, selector, value="e.innerText"):
    script = "return [...document.querySelectorAll(arguments[0])]"
    script += f".filter(e => e.checkVisibility()).map(e => {value})"
    return browser.execute_script(script, selector)


def cameras_shown(browser):
    return [caption.split(":")[0] for caption in visible(browser, "figcaption")]


def test_the_controls_and_the_pictures_agree_after_back(browser, flight, tmp_path):
    show(browser, flight)
    assert one(browser, ".frames h2").text == "16 of 40 frames"
    assert cameras_shown(browser) == ["Left camera"] * 2
    middle = one(browser, "output").text
    one(browser, "[data-step='1']").click()
    one(browser, "select").send_keys("right")
    stepped = one(browser, "output").text
    assert int(stepped.split()[1]) > int(middle.split()[1])
    assert set(cameras_shown(browser)) == {"Right camera"}

    (other := tmp_path / "other.html").write_text("<p>Another page")
    browser.get(other.as_uri())
    browser.back()
    assert one(browser, "select").get_property("value") == "right"
    assert set(cameras_shown(browser)) == {"Right camera"}
    assert one(browser, "output").text == stepped
    assert not visible(browser, ".lacking")


def test_a_caption_counts_the_events_that_were_thinned(browser, flight, many):
    show(browser, many)
    # 50 ms hold 500 events, and 32 x 24 pixels have room for 92.
    caption = "Left camera: 500 events, thinned to the 92 nearest in time"
    assert visible(browser, "#episode-0 figcaption") == [caption]
    show(browser, flight)
    assert re.match(r"Left camera: [\d,]+ events over depth", visible(browser, "figcaption")[0])


def copied(browser):
    """Press each of the verdict's buttons, and paste into a text box."""
    browser.execute_script("document.body.append(document.createElement('textarea'))")
    box = one(browser, "textarea")
    for button in browser.find_elements("css selector", ".verdict button"):
        button.click()
        box.click()
        ActionChains(browser).key_down(Keys.CONTROL).send_keys("v").key_up(Keys.CONTROL).perform()
        yield box.get_property("value")
        box.clear()


def test_the_correcting_setting_is_copied_in_both_forms(browser, flight):
    show(browser, flight)
    (flag, value), (argument,) = map(shlex.split, copied(browser))
    assert (flag, argument) == ("--time-offsets", f"time_offsets:={value}")
    offsets_ns = load_settings(time_offsets=value).time_offsets_ns
    assert offsets_ns == {"imu_left": pytest.approx(-20e6, abs=2e6)}


@pytest.mark.parametrize("value", ["a b='$(c)';</code>&amp;", "auto"])
def test_a_shell_takes_the_copied_setting_as_one_word(browser, tmp_path, monkeypatch, value):
    def measure_oddly(excerpt):
        found = measure(excerpt)
        return replace(found, motion=replace(found.motion, time_offsets=value))

    monkeypatch.setattr("mvsec_bridge.report.figures.measure", measure_oddly)
    show(browser, reported(write(tmp_path / "dataset", [picture("image_left", 0)])))
    words = [shlex.split(text) for text in copied(browser)]
    live = [[f"time_offsets:={value}"]] if value != "auto" else []
    assert words == [["--time-offsets", value], *live]


def test_the_clock_table_says_what_it_counts_from(browser, flight):
    show(browser, flight)
    origin = one(browser, ".origin").text
    assert origin.startswith("Offsets count from the clock of image_left, ")
    assert "imu_left" not in origin
    rows = visible(browser, ".clocks tbody tr", "e.innerText.split(/\\s+/).slice(0, 2)")
    assert [row for row in rows if row[1] == "late"] == [["imu_left", "late"]]


def assert_nothing_is_cut_off(browser, width_px):
    parts = "td, th, img, code, button, p, li"
    assert max(visible(browser, parts, "e.getBoundingClientRect().right")) <= width_px
    assert max(visible(browser, "html, .scroll", "e.scrollWidth - e.clientWidth")) == 0
    assert min(visible(browser, "img", "e.naturalWidth")) > 0


@pytest.mark.parametrize("page", ["flight", "many"])
def test_a_phone_shows_everything_at_a_readable_size(browser, request, page):
    show(browser, request.getfixturevalue(page), PHONE_PX)
    assert_nothing_is_cut_off(browser, PHONE_PX)
    assert min(visible(browser, "td:not(:has(.pill))", "e.offsetWidth")) > 60
    assert min(visible(browser, "button, select", "e.offsetHeight")) >= 40
    plots = visible(browser, "picture img, .cards img", "[e.currentSrc, e.width]")
    assert plots
    for source, width_px in plots:
        svg = base64.b64decode(source.split(",")[1]).decode()
        scale = width_px / float(re.search(r'viewBox="0 0 ([\d.]+)', svg)[1])
        assert min(map(float, re.findall(r"font(?:-size)?: ([\d.]+)px", svg))) * scale > 11


def test_the_tables_fit_a_tablet(browser, flight):
    show(browser, flight, TABLET_PX)
    assert visible(browser, "thead")
    assert_nothing_is_cut_off(browser, TABLET_PX)


def screenshot(element, mode="L"):
    return np.array(Image.open(io.BytesIO(element.screenshot_as_png)).convert(mode))


def test_the_dark_theme_has_light_plots_and_leaves_pictures_alone(browser, flight):
    pictures = []
    for scheme in ("light", "dark"):
        show(browser, flight, scheme=scheme)
        pictures.append(screenshot(one(browser, ".slide:not([hidden]) img"))[8:-8, 8:-8])
    assert np.array_equal(*pictures)
    # The plot's left edge holds only the label of its axis.
    for part in (
        screenshot(one(browser, ".checks")),
        screenshot(one(browser, ".cards img"))[:, :30],
    ):
        assert np.median(part) < 70
        assert part.max() > 150


def test_on_paper_words_tell_a_fault_from_a_pass(browser, flight, many):
    show(browser, flight, A4_PX, "dark", "print")
    assert_nothing_is_cut_off(browser, A4_PX)
    assert not visible(browser, "button, select, input")
    assert visible(browser, "h2", "getComputedStyle(e).color")[0] == "rgb(27, 35, 48)"
    checks = visible(browser, ".checks li")
    assert checks[0].startswith("TAKE CARE Timing.")
    assert checks[-1].startswith("PASSED ")
    show(browser, many, A4_PX, media="print")
    assert_nothing_is_cut_off(browser, A4_PX)
    assert visible(browser, "#episode-8 .checks li")[0].startswith("FAULT ")


def test_the_list_of_many_episodes_leads_to_the_six_worst(browser, many):
    show(browser, many)
    assert len(visible(browser, ".episodes tbody tr")) == 9
    links = visible(browser, ".episodes a", "e.hash")
    assert links == [f"#{name}" for name in visible(browser, "article", "e.id")]
    assert (len(links), links[0]) == (6, "#episode-8")
    assert "The 6 with links are shown in full" in one(browser, "section .note").text
    one(browser, "a[href='#episode-0']").click()
    assert visible(browser, "#episode-0 header", "e.getBoundingClientRect().top") == [
        pytest.approx(0, abs=1)
    ]


def test_an_unfinished_episode_has_its_remedy_in_the_list(browser, many):
    show(browser, many)
    (row,) = (row for row in visible(browser, ".episodes tbody tr") if "unfinished" in row)
    assert row.startswith("Episode 1")
    assert "mvsec-bridge recover" in row


def test_hot_pixels_are_named_and_drawn(browser, many):
    show(browser, many)
    (card,) = (text for text in visible(browser, ".cards section") if "Hot pixels: left" in text)
    assert f"at {HOT_XY}, fires at 2" in card
    red, green, _ = screenshot(one(browser, "img[alt*='hot']"), "RGB").T
    assert ((red > 180) & (green < 90)).sum() > 50
