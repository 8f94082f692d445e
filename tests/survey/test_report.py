"""report.html in Chromium. All browser tests are in this module, so that they share one browser."""

import io
import json
import re
import shutil
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from panochange import ChangeMap
from panochange.results.located_changes import LocatedChange, Observation, read_located_changes
from panochange.survey.report import PlanTile, write_outlines, write_report

from ..helpers.drives import (
    CHEAP,
    compute_difference,
    create_panorama,
    offset_position,
    read_csv,
    save_frame,
    write_drives,
)
from ..helpers.reports import CHANGE_BOX, write_decision_file, write_reviewable_survey

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")

TIMEOUT_MS = 90_000  # Chromium's renderers have a low priority, so a busy machine starves them
LAPTOP = {"viewport": {"width": 1280, "height": 720}}
TABLET = {"viewport": {"width": 820, "height": 1180}, "has_touch": True, "is_mobile": True}
SURVEY = ("survey", "before", "after", "--out", "out")
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "data" / "format_v1" / "survey"
MARKUP = "=1+1;-2 <img src=x> &amp; \"#?%20', </script><!-- 東京"


@pytest.fixture(scope="module")
def browser():
    arguments = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    expect.set_options(timeout=TIMEOUT_MS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=arguments)


@pytest.fixture
def open_report(browser):
    """Opens a report in a new profile, in which it may raise no error and request only files."""
    contexts, errors = [], []

    def check_console_message(message):
        if message.type == "error" and "ERR_FILE_NOT_FOUND" not in message.text:
            errors.append(message.text)

    def open_page(directory, device=LAPTOP, init_script=""):
        contexts.append(context := browser.new_context(**device))
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("console", check_console_message)
        context.on("request", lambda r: r.url.startswith(("file:", "data:")) or errors.append(r))
        context.add_init_script(init_script)
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.goto(Path(directory, "report.html").resolve().as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture(scope="module")
def survey_directory(tmp_path_factory):
    """A survey with four located changes, which tests must not modify."""
    return write_reviewable_survey(tmp_path_factory.mktemp("report"))


@pytest.fixture
def page(open_report, survey_directory):
    return open_report(survey_directory)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def get_row_titles(page):
    return page.locator(".change-row b, .pair-row .file-name").all_text_contents()


def get_heading(page):
    return page.locator("#name > :first-child").text_content()


def wait_for_images(page):
    expect(page.locator("#stage")).to_have_attribute("data-state", "ready")


def get_image_width(page):
    return page.locator("#after-pane .layer").bounding_box()["width"]


def take_screenshot(page, selector):
    """Return the uint8 (H, W, 3) pixels of an element."""
    return np.asarray(Image.open(io.BytesIO(page.locator(selector).screenshot())).convert("RGB"))


def is_center_white(page, selector):
    """Return whether a pane shows the test drives' white change around its center."""
    rgb = take_screenshot(page, selector)
    row, column = rgb.shape[0] // 2, rgb.shape[1] // 2
    return (rgb[row - 30 : row + 30, column - 30 : column + 30].min(axis=2) > 220).mean() > 0.9


def export_file(page, kind, path):
    page.click("#export")
    with page.expect_download() as download:
        page.click(f"#export-{kind}")
    download.value.save_as(path)
    return path


def import_file(page, path):
    with page.expect_file_chooser() as chooser:
        page.click("#import")
    chooser.value.set_files(path)


def parse_percentages(text):
    """Return the percentages in a text, as integer hundredths."""
    return [int(a + b) for a, b in re.findall(r"(\d+)\.(\d\d)\s%", text)]


def interrupt_at_black_image(rgb0, rgb1):
    if rgb0[:8].max() < 16:
        raise KeyboardInterrupt
    return compute_difference(rgb0, rgb1)


def test_a_change_opens_zoomed_in_with_its_other_frames_one_key_away(page):
    assert get_row_titles(page) == ["Added furniture", "Removed vegetation", "Changed building"]
    assert page.evaluate("Promise.all([...document.images].map(i => i.decode()))")
    assert page.locator(".crop img").count() == 6
    wait_for_images(page)
    assert is_center_white(page, "#after-pane") and not is_center_white(page, "#before-pane")
    for expected_name in ("a2", "a1"):
        page.keyboard.press("f")
        expect(page.locator("#frames [aria-pressed=true]")).to_have_text(f"{expected_name}.jpg")
        expect(page.locator("#after-pane img").first).to_have_attribute(
            "src", re.compile(f"results/{expected_name}-")
        )
    page.click("text=Open this pair")
    expect(page.locator("#name")).to_have_text("a1.jpg")
    page.select_option("#pairs-sort", "route order")
    page.click("#changes-tab")
    page.select_option("#changes-class", "")
    assert get_row_titles(page)[-1] == "Added vehicle"


def test_the_map_and_the_coordinates_are_those_of_the_change(page, survey_directory):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    size = page.locator("#map").bounding_box()
    # The map spans 0 to 70 m east, and 0 to 8 m south. The second change is at (30, -8).
    px_per_m = (size["width"] - 60) / 70
    position = {"x": 30 + 30 * px_per_m, "y": size["height"] / 2 + 4 * px_per_m}
    page.click("#map-selection", position=position)
    assert get_heading(page) == "Removed vegetation"
    page.click("#copy")
    tree = read_located_changes(survey_directory)[1]
    expect(page.locator("#notification")).to_contain_text("Copied")
    assert (
        page.evaluate("navigator.clipboard.readText()")
        == f"{tree.latitude:.6f}, {tree.longitude:.6f}"
    )
    assert "Change position" in page.text_content("#facts")
    page.click("#pairs-tab")
    assert "Camera position" in page.text_content("#facts")


def test_review_by_keyboard_with_undo_and_reload(page):
    expect(page.locator("#unexported")).to_be_hidden()
    page.keyboard.press("n")
    page.keyboard.type("crew 1 -> curb ")  # every one of these keys is also a shortcut
    press_keys(page, "Enter", "c", "5", "r")
    assert page.text_content("#remaining") == "1 of 3 left"
    assert page.text_content("#unexported") == "2 not exported"
    page.keyboard.press("Control+z")
    assert (get_heading(page), page.text_content("#remaining")) == (
        "Removed building",
        "2 of 3 left",
    )
    press_keys(page, "u", "u", "u")
    assert (page.input_value("#note"), page.text_content("#remaining")) == ("", "3 of 3 left")
    assert page.is_hidden("#unexported") and page.is_disabled("#undo")

    press_keys(page, "n", "x", "Enter", "c", "2")  # a vehicle is transient, so it leaves the list
    assert page.text_content("#position") == "not in the filtered list"
    page.keyboard.press("ArrowDown")
    assert get_heading(page) == "Changed building"
    second_tab = page.context.new_page()
    second_tab.goto(page.url)
    second_tab.wait_for_selector("text=1 of 2 left")
    page.keyboard.press("r")
    expect(second_tab.locator("#remaining")).to_have_text("0 of 2 left")
    page.reload()
    assert page.locator(".review-status").all_text_contents() == ["✓ Confirmed · x", "✕ Rejected"]
    assert page.text_content("#unexported") == "3 not exported"


def test_exported_decisions_reach_a_colleague_and_the_survey(open_report, run_cli):
    page = open_report(write_reviewable_survey("."))
    note = f"{MARKUP}\n@second line"
    page.fill("#note", note)
    page.select_option("#class", "debris")
    page.click("#confirm")
    page.click("#reject")
    for kind in ("csv", "geojson", "decisions"):
        assert page.is_visible("#unexported")
        export_file(page, kind, f"exported.{kind}")
    assert page.is_hidden("#unexported")

    colleague = open_report("out")
    import_file(colleague, "exported.geojson")
    expect(colleague.locator("#notification")).to_contain_text("is not a decision file")
    import_file(colleague, "exported.decisions")
    expect(colleague.locator("#remaining")).to_have_text("1 of 3 left")
    assert colleague.input_value("#note") == note and note in colleague.text_content("#rows")

    run_cli("review", "out", "exported.decisions")
    assert read_csv("exported.csv") == read_csv("out/located_changes.csv")[:1]
    merged = read_located_changes("out")[0]
    assert (merged.review, merged.class_after, merged.review_note) == ("confirmed", "debris", note)
    assert read_located_changes("exported.geojson") == [replace(merged, observations=())]
    assert open_report("out").input_value("#note") == note

    page.click("#undo")  # of a rejection that the survey already has
    run_cli("review", "out", export_file(page, "decisions", "undone.json"))
    assert [change.review for change in read_located_changes("out")[:2]] == ["confirmed", None]
    page.reload()
    assert page.text_content("#remaining") == "2 of 3 left" and page.is_hidden("#unexported")


def test_import_reports_conflicts_and_orphans_and_can_be_undone(page, tmp_path):
    page.keyboard.press("c")
    path = write_decision_file(
        tmp_path / "ben.json",
        ("cbench", "review", "rejected", 0),
        ("ctree", "review", "rejected", 0),
        ("cgone", "review_note", MARKUP, 0),
    )
    path.write_text(path.read_text().replace("2027", "2001"))
    import_file(page, path)
    expect(page.locator("#notification")).to_contain_text("On 1 change they differ from yours")
    assert page.locator(".review-status").all_text_contents() == ["✓ Confirmed", "✕ Rejected", ""]
    page.click("text=1 without a change")
    assert page.text_content("#orphan-list") == f"cgone review_note: {MARKUP}"
    page.keyboard.press("Escape")
    page.click("#undo")
    exported = json.loads(export_file(page, "decisions", tmp_path / "mine.json").read_text("utf-8"))
    assert [(entry["id"], entry["value"]) for entry in exported["decisions"]] == [
        ("cbench", "confirmed")
    ]


def test_a_later_withdrawal_of_a_decision_is_reported_as_a_conflict(page, tmp_path):
    page.keyboard.press("c")
    path = write_decision_file(tmp_path / "withdrawn.json", ("cbench", "review", None, 0))
    path.write_text(path.read_text().replace("2027", "2099"))
    import_file(page, path)
    expect(page.locator("#notification")).to_contain_text("On 1 change they differ from yours")


def test_undo_does_not_discard_the_decision_of_another_tab(page):
    page.keyboard.press("c")
    other_tab = page.context.new_page()
    other_tab.goto(page.url)
    other_tab.locator(".review-status").first.click()
    other_tab.keyboard.press("r")
    expect(page.locator(".review-status").first).to_have_text("✕ Rejected")
    expect(page.locator("#undo")).to_be_disabled()
    other_tab.close()


def test_unexported_decisions_follow_their_change_into_a_rerun_but_no_other_survey(
    open_report, tmp_path
):
    changes = [LocatedChange(id=change_id, kind="added") for change_id in ("c1", "c2", "c3")]

    def write_run(first_name, run_changes):
        write_report(tmp_path, "a → b", [{"before": first_name, "status": "ok"}], [], run_changes)

    write_run("1.jpg", changes[:2])
    page = open_report(tmp_path)
    press_keys(page, "c", "r")
    for first_name, run_changes, expected_counts, has_orphans in (
        ("1.jpg", changes[:1], "1 confirmed · 0 rejected", True),  # a change is gone
        ("0.jpg", changes, "1 confirmed · 1 rejected", False),  # the drive has more frames
        ("x.jpg", changes[2:], "0 confirmed · 0 rejected", False),  # another survey
    ):
        write_run(first_name, run_changes)
        page.reload()
        assert page.text_content("#review-counts") == expected_counts
        assert page.is_visible("#show-orphans") == has_orphans


def test_without_storage_the_review_works_and_warns(open_report, survey_directory):
    script = "Storage.prototype.setItem = () => { throw new DOMException('QuotaExceededError'); }"
    page = open_report(survey_directory, init_script=script)
    page.keyboard.press("c")
    assert page.text_content("#remaining") == "2 of 3 left"
    expect(page.locator("#notification")).to_contain_text("cannot store decisions")


def test_links_open_their_item_and_report_an_unknown_one(page, open_report, tmp_path):
    base_url = page.url.partition("#")[0]
    for fragment, expected in (("4", "a3.jpg"), ("2", "a1.jpg"), ("cvan", "Added vehicle")):
        page.goto(f"{base_url}#{fragment}")
        expect(page.locator("#name")).to_contain_text(expected)
    page.goto(f"{base_url}#cgone")
    expect(page.locator("#stage-message")).to_contain_text("no change or pair with the id “cgone”")
    page.keyboard.press("c")
    assert page.is_hidden("#confirm") and page.is_hidden("#unexported")

    page.goto(f"{base_url}#3")
    expect(page).to_have_url(re.compile("#p[0-9a-f]+$"))
    rows = [{"before": name, "status": "pending"} for name in ("new.jpg", "a2.jpg")]
    write_report(tmp_path, "another run", rows, [])
    page.goto(f"{(tmp_path / 'report.html').as_uri()}#{page.url.partition('#')[2]}")
    assert get_heading(page) == "a2.jpg"


def test_focused_controls_keep_their_keys(page):
    wait_for_images(page)
    page.focus("#slider-mode")
    page.keyboard.press("Space")
    assert page.input_value("#slider") == "50"
    page.focus("#slider")
    page.keyboard.press("ArrowRight")
    assert page.input_value("#slider") == "51"
    page.focus("#changes-sort")
    page.keyboard.press("ArrowDown")
    assert (page.input_value("#changes-sort"), get_heading(page)) == (
        "confidence",
        "Added furniture",
    )
    page.click("#confirm")  # after a click, Space must not confirm the next change too
    page.keyboard.press("Space")
    assert (page.text_content("#remaining"), page.input_value("#slider")) == ("2 of 3 left", "100")


def test_sorting_and_filtering_keep_the_open_item(page):
    page.click("#pairs-tab")
    page.click(".row:has-text('a2.jpg')")
    page.select_option("#pairs-sort", "route order")
    assert (get_heading(page), page.text_content("#position")) == ("a2.jpg", "3 of 4")
    page.fill("#pairs-search", "no such file")
    assert get_heading(page) == "a2.jpg" and page.is_visible("text=No pair matches")
    page.click("#changes-tab")
    page.select_option("#changes-class", "vegetation")
    assert (get_heading(page), get_row_titles(page)) == ("Added furniture", ["Removed vegetation"])


def test_slow_and_missing_images_never_show_another_pair(open_report, tmp_path, survey_directory):
    directory = shutil.copytree(survey_directory, tmp_path / "moved #1")
    next(directory.glob("results/a3-*/preview-t1.jpg")).unlink()
    (directory / "crops" / "cwall-after.jpg").unlink()
    # Images of the pair a2 load only after the test calls `releaseImages`.
    script = """{
        const { promise, resolve } = Promise.withResolvers();
        const decode = HTMLImageElement.prototype.decode;
        window.releaseImages = () => (resolve(), new Promise((done) => setTimeout(done, 300)));
        HTMLImageElement.prototype.decode = function () {
            return Promise.all([decode.call(this), this.src.includes("/a2-") && promise]);
        };
    }"""
    page = open_report(directory, init_script=script)
    wait_for_images(page)
    page.keyboard.press("ArrowDown")
    assert page.text_content("#stage-message") == "Loading…"
    assert not page.locator("#stage img").count()
    page.keyboard.press("ArrowDown")
    expect(page.locator("#stage-message")).to_contain_text("preview-t1.jpg is missing")
    page.evaluate("releaseImages()")
    assert not page.locator("#stage img").count()
    expect(page.locator(".crop").last).to_have_text("no image")


def test_a_laptop_shows_everything_and_zooms_by_key_and_button(page):
    for tab in ("changes", "pairs"):
        page.click(f"#{tab}-tab")
        wait_for_images(page)
        for selector in ("#coordinates", "#key-hints", f"#map-panel .for-{tab}"):
            expect(page.locator(selector)).to_be_in_viewport(ratio=1)
        assert page.locator("#stage").bounding_box()["height"] > 380
    whole_width = get_image_width(page)
    page.keyboard.press("+")
    page.click("#zoom-in")
    assert get_image_width(page) == pytest.approx(2.25 * whole_width, rel=0.01)
    page.keyboard.press("0")
    assert get_image_width(page) == pytest.approx(whole_width)
    page.keyboard.press("?")
    expect(page.locator("#help")).to_be_in_viewport(ratio=1)


def test_a_tablet_in_portrait_fills_the_screen_pinches_and_reviews(open_report, survey_directory):
    page = open_report(survey_directory, TABLET)
    for selector in ("#stage", "#review-bar", "#list", "#map"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    page.tap("#confirm")
    page.tap("#reject")
    page.tap("#undo")
    assert page.text_content("#remaining") == "2 of 3 left"
    page.tap("#pairs-tab")
    wait_for_images(page)
    whole_width, stage = get_image_width(page), page.locator("#stage").bounding_box()
    assert whole_width > 740
    session = page.context.new_cdp_session(page)
    x, y = stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2  # on the divider
    for event_type, spread in (("touchStart", 60), ("touchMove", 90), ("touchMove", 120)):
        points = [{"x": x, "y": y, "id": 0}, {"x": x + spread, "y": y, "id": 1}]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.evaluate("new Promise(requestAnimationFrame)")
    assert get_image_width(page) == pytest.approx(2 * whole_width, rel=0.02)
    assert page.input_value("#slider") == "50"


def test_outlines_add_up_are_all_reachable_and_follow_the_class_filter(open_report, run_cli):
    changed = create_panorama(0)
    for index in range(13):
        changed[40 : 47 + index, 6 + 19 * index : 16 + 19 * index] = 255
    save_frame("before/a.png", create_panorama(0))
    save_frame("after/a.png", changed)
    run_cli(*SURVEY, "--by-name", *CHEAP)
    # The cheap method has no classifier, so the test assigns the classes.
    [row] = [
        f["properties"] for f in json.loads(Path("out/changes.geojson").read_text())["features"]
    ]
    result, names = (
        ChangeMap.load(Path("out", row["result"])),
        ("vegetation", "vehicle", "building"),
    )
    regions = [replace(r, after=names[index % 3]) for index, r in enumerate(result.regions)]
    write_outlines(Path("out", row["result"]), replace(result, regions=tuple(regions)))
    for name in names:
        row[f"{name}_share"] = (
            sum(r.area_px for r in regions if r.after == name) / result.valid.sum()
        )
    row["lasting_share"] = row["changed_share"] - row["vehicle_share"]
    write_report(Path("out"), "classes", [row], [])

    page = open_report("out")
    buttons = page.locator("#regions button")
    expect(buttons).to_have_count(13)
    total, *class_totals, lasting = parse_percentages(page.text_content("#class-totals"))
    assert total == sum(class_totals) == pytest.approx(10_000 * row["changed_share"], abs=1)
    sums = [
        sum(parse_percentages(" ".join(buttons.filter(has_text=n).all_text_contents())))
        for n in names
    ]
    assert sorted(sums) == sorted(class_totals)
    assert parse_percentages(page.text_content(".row b")) == [lasting] == [total - sums[1]]
    solid_outlines = page.locator("#after-pane .tile").first.locator("path.solid")
    for value, expected_count in (("lasting", 9), ("vegetation", 5), ("", 13)):
        page.select_option("#pairs-class", value)
        expect(solid_outlines).to_have_count(expected_count)
    whole_width = get_image_width(page)
    buttons.last.click()
    assert get_image_width(page) > whole_width


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids these file names")
def test_long_names_stay_distinct_and_markup_stays_text(open_report, run_cli):
    prefix, suffix = "municipality_north_district_route_", "_stitched_equirectangular_blurred.jpg"
    names = [f"{prefix}{index:04}{suffix}" for index in range(3)]
    for index, name in enumerate(names):
        for drive in ("before", "after"):
            save_frame(f"{drive}/{name}", create_panorama(index), offset_position(20 * index))
    markup_name = MARKUP.replace("/", "") + ".jpg"
    save_frame(f"before/{markup_name}", create_panorama(7))
    run_cli(*SURVEY, *CHEAP)
    page = open_report("out")
    assert page.is_visible("text=Changes (0)") and page.is_hidden("#export")
    screenshots = {
        take_screenshot(page, f".row .file-name >> nth={index}").tobytes() for index in (1, 2)
    }
    assert len(screenshots) == 2
    page.select_option("#pairs-status", "unpaired")
    page.click(".row")
    assert get_heading(page) == markup_name and "no GPS" in page.text_content("#status-note")


def test_no_match_failed_and_pending_pairs_are_explained(open_report, run_cli):
    write_drives(".", 3, changed=())
    save_frame("after/b1.jpg", create_panorama(99), offset_position(20, 2))
    Path("before/a2.jpg").unlink()
    pair_list = ["before,after", *(f"a{index}.jpg,b{index}.jpg" for index in range(4))]
    Path("list.csv").write_text("\n".join(pair_list[:-1]))
    method = f"{__name__}:interrupt_at_black_image"
    command = (*SURVEY, "--pairs", "list.csv", "--method", method, "--align")
    run_cli(*command, status=1)
    last = create_panorama(3)
    last[:16] = 0
    for path in ("before/a3.jpg", "after/b3.jpg"):
        save_frame(path, last, offset_position(60))
    Path("list.csv").write_text("\n".join(pair_list))
    run_cli(*command, status=1)
    page = open_report("out")
    assert get_heading(page) == "a1.jpg" and "%" not in page.text_content(".row")
    for status, explanation, state in (
        ("failed", "a2.jpg", "empty"),
        ("pending", "run the same command again", "empty"),
        ("no_match", "another place, or destroyed", "ready"),
    ):
        page.click(f"#problems .{status}")
        assert explanation in page.text_content("#status-note")
        expect(page.locator("#stage")).to_have_attribute("data-state", state)


def test_a_change_across_the_seam_without_positions(open_report, run_cli):
    shift_px = round(256 * (1 - (CHANGE_BOX[0] + CHANGE_BOX[2]) / 2))
    for drive, is_changed in (("before", False), ("after", True)):
        save_frame(f"{drive}/a.jpg", np.roll(create_panorama(0, is_changed), shift_px, axis=1))
    run_cli(*SURVEY, "--by-name", *CHEAP)
    page = open_report("out")
    wait_for_images(page)
    assert page.is_hidden("#map") and "unknown" in page.text_content("#facts")
    assert is_center_white(page, "#after-pane")
    page.keyboard.press("c")
    [feature] = json.loads(Path(export_file(page, "geojson", "a.json")).read_text())["features"]
    assert feature["geometry"] is None and feature["properties"]["frame_before"] == "a.jpg"
    page.click("#pairs-tab")
    page.click("#side-by-side")
    page.click("#regions button")
    page.keyboard.press("o")
    assert is_center_white(page, "#after-pane")


def test_a_survey_of_release_0_1_gets_a_working_page(open_report, run_cli):
    shutil.copytree(FORMAT_1_DIRECTORY, ".", dirs_exist_ok=True)
    run_cli(*SURVEY[:-1], "finished", "--method", "fast", "--ignore", "person")
    page = open_report("finished")
    page.click("#pairs-tab")
    expect(page.locator("#regions button").first).to_contain_text("outline 1")
    total = parse_percentages(page.text_content("#class-totals"))[0]
    assert sum(parse_percentages(page.text_content("#regions"))) == total > 0
    page.select_option("#pairs-class", index=2)
    assert page.locator("#after-pane path.solid").count()


def test_a_plan_view_in_local_coordinates_is_drawn_north_up(open_report, tmp_path):
    plan = np.zeros((64, 64, 3), np.uint8)
    plan[:32, :32] = (255, 0, 255)
    Image.fromarray(plan).save(tmp_path / "plan.png")
    change = LocatedChange(id="c1", kind="added", source="scans", xyz=(1010.0, 2010.0, 3.0))
    tile = PlanTile("plan.png", ((1000, 2020), (1020, 2020), (1000, 2000)))
    write_report(tmp_path, "</title>scans", [], [], [change], [tile])
    page = open_report(tmp_path)
    assert page.text_content("#coordinates") == "1010.00, 2010.00, 3.00"
    page.wait_for_load_state("networkidle")
    rgb = take_screenshot(page, "#map")
    rows, columns = np.nonzero((rgb == (255, 0, 255)).all(axis=2))
    assert len(rows) > 1000 and rows.max() < len(rgb) / 2 + 2 and columns.max() < rgb.shape[1] / 2


def test_20000_pairs_and_5000_changes_stay_responsive(open_report, survey_directory, tmp_path):
    """Prints the times that docs/reviewing.md states, with `pytest -s`."""
    directory = shutil.copytree(survey_directory, tmp_path / "city")
    features = json.loads((directory / "changes.geojson").read_text())["features"]
    template, rng, rows = read_located_changes(directory)[0], np.random.default_rng(0), []
    for index in range(20_000):
        share, name = round(rng.random() / 10, 5), f"north_route_panorama_{index:06}.jpg"
        position = {"longitude": 13.4 + index % 200 / 1e4, "latitude": 52.5 + index // 200 / 4e3}
        shares = {"changed_share": share, "lasting_share": share, "building_share": share}
        rows.append(features[1]["properties"] | {"before": name} | position | shares)
    rows[0]["result"] = features[2]["properties"]["result"]  # the only pair that shows the changes
    observations = (Observation(rows[0]["result"], "a", "b", CHANGE_BOX),) * 4
    changes = [
        replace(
            template,
            id=f"c{index}",
            confidence=rng.random(),
            observations=observations,
            longitude=row["longitude"],
            latitude=row["latitude"],
        )
        for index, row in enumerate(rows[::4])
    ]
    write_report(directory, "city", rows, [], changes)
    page = open_report(survey_directory)
    session, times_ms = page.context.new_cdp_session(page), {}
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def get_cpu_time_ms():
        """Return the main thread's CPU time, which other load on the machine hardly affects."""
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(1000 * item["value"] for item in metrics if item["name"] == "ThreadTime")

    @contextmanager
    def measure_action(name):
        start_ms = get_cpu_time_ms()
        yield
        times_ms[name] = round(get_cpu_time_ms() - start_ms)

    with measure_action("open"):
        page.goto((directory / "report.html").as_uri())
        wait_for_images(page)
    decisions = [(change.id, "review", "rejected", 0) for change in changes[1000:]]
    with measure_action("import"):
        import_file(page, write_decision_file(tmp_path / "ben.json", *decisions))
        expect(page.locator("#remaining")).to_have_text("1,000 of 5,000 left")
    for name, action, *arguments in (
        ("step", page.keyboard.press, "ArrowDown"),
        ("confirm", page.keyboard.press, "c"),
        ("sort changes", page.select_option, "#changes-sort", "confidence"),
        ("open pairs", page.click, "#pairs-tab"),
        ("sort pairs", page.select_option, "#pairs-sort", "route order"),
        ("last pair", page.keyboard.press, "End"),
        ("search", page.fill, "#pairs-search", "0123"),
    ):
        with measure_action(name):
            action(*arguments)
    print(times_ms)
    assert get_heading(page) == rows[-1]["before"] and page.locator(".row").count() < 30
    assert max(times_ms.pop("open"), times_ms.pop("import")) < 5000
    assert max(times_ms.values()) < 1000
