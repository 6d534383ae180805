"""Shows a local HTML file in headless Chromium."""

import json
import re
import shutil
import subprocess
import tempfile

from markup import parsed
from PIL import Image
from support import missing

_SCHEMES = {"dark": 0, "light": 1}


def _chromium(page, scheme, size, action):
    program = shutil.which("chromium") or shutil.which("chromium-browser") or missing("chromium")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        line = [
            *(program, "--headless", "--hide-scrollbars", f"--user-data-dir={profile}"),
            # Its sandbox does not start for root, as in a container.
            "--no-sandbox",
            # The browser's own services get no network either.
            *("--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"),
            # On a busy machine, a picture could otherwise lack some tiles.
            *("--disable-gpu", "--disable-dev-shm-usage", "--run-all-compositor-stages-before-draw"),
            *("--disable-lcd-text", f"--blink-settings=preferredColorScheme={_SCHEMES[scheme]}"),
            *(f"--window-size={size[0]},{size[1]}", action, page.resolve().as_uri()),
        ]
        return subprocess.run(line, check=True, capture_output=True, text=True, timeout=180).stdout


def screenshot(page, scheme, size):
    """Of the top of the page. It is also saved beside the page."""
    picture = page.with_suffix(f".{scheme}.png")
    _chromium(page, scheme, size, f"--screenshot={picture}")
    with Image.open(picture) as image:
        return image.convert("RGB")


def evaluated(page, scheme, size, expression):
    """The value of JavaScript in a copy of the page, from which the policy that forbids scripts is taken."""
    script = f"<script>document.title = JSON.stringify({expression})</script>"
    copy = page.with_suffix(".measured.html")
    copy.write_text(re.sub('<meta http-equiv="Content-Security-Policy".*', "", page.read_text()) + script)
    return json.loads(parsed(_chromium(copy, scheme, size, "--dump-dom")).all("title")[0].text)
