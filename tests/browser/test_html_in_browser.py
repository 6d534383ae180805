"""The HTML pages as Chromium draws them."""

import pytest
from browser import evaluated, screenshot
from support import PROGRAMS, ROOT, SAMPLES, cudainfo

CRASHES = ROOT / "samples/crashes"
COMMANDS = {
    "crash": ("summary", CRASHES / "gemm_edge.nvcudmp.xz", "--source-map", f"/src={CRASHES}"),
    "triage": ("triage", *SAMPLES.glob("rank?.*"), SAMPLES / "assert.nvcudmp.xz", "--source-map", f"/src={PROGRAMS}"),
    "warps": ("warps", SAMPLES / "breakpoint.nvcudmp.xz", "--limit", 20),
}
SCHEMES = ("light", "dark")
WIDE, NARROW = (1180, 1100), (500, 900)
# For each element with text: its colour, and the backgrounds behind it, as the browser blends them.
LOOKS = """(() => {
  document.querySelectorAll('details').forEach(each => each.open = true);
  const pen = document.createElement('canvas').getContext('2d');
  const blend = colours => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    return [...pen.getImageData(0, 0, 1, 1).data].slice(0, 3);
  };
  const behind = e => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const ink = e => getComputedStyle(e)[e instanceof SVGElement ? 'fill' : 'webkitTextFillColor'];
  const hasText = e => [...e.childNodes].some(node => node.nodeType == 3 && node.data.trim());
  return {
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    requests: performance.getEntriesByType('resource').length,
    texts: [...document.querySelectorAll('body :not(script, title)')].filter(hasText)
      .map(e => [e.textContent.slice(0, 30), blend([ink(e)]), blend(behind(e))]),
  };
})()"""
FAULT_CELL = """(() => {
  const path = document.querySelector('.cells.exception'), start = path.getPointAtLength(0.4);
  const point = new DOMPoint(start.x, start.y).matrixTransform(path.getScreenCTM());
  return [Math.floor(point.x), Math.floor(point.y)];
})()"""


@pytest.fixture
def page(tmp_path):
    def write(name):
        (path := tmp_path / f"{name}.html").write_text(cudainfo(*COMMANDS[name], "--format", "html").out)
        return path

    return write


def luminance(colour):
    """As WCAG defines it."""
    linear = (
        part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in (c / 255 for c in colour)
    )
    return sum(weight * part for weight, part in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def contrast(one, other):
    darker, lighter = sorted(map(luminance, (one, other)))
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("name", COMMANDS)
def test_all_text_is_legible_and_fits_a_narrow_window(page, name, scheme):
    found = evaluated(page(name), scheme, NARROW, LOOKS)
    assert (found["overflow"], found["requests"]) == (0, 0)
    assert len(found["texts"]) > 200
    assert [text for text, ink, ground in found["texts"] if contrast(ink, ground) < 4.5] == []


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_picture_follows_the_scheme_and_shows_the_faulting_warp(page, scheme):
    picture = screenshot(path := page("crash"), scheme, WIDE)
    _, ground = max(picture.getcolors(WIDE[0] * WIDE[1]))
    assert luminance(ground) > 0.9 if scheme == "light" else luminance(ground) < 0.02
    x, y = evaluated(path, scheme, WIDE, FAULT_CELL)
    red, green, blue = fault = picture.getpixel((x, y))
    assert red > max(green, blue) + 100
    assert contrast(fault, ground) > 4.5
    # The cell above it is a bystander's.
    assert contrast(fault, picture.getpixel((x, y - 8))) > 2
