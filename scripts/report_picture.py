"""Makes docs/report.png from the HTML summary of a real crash, in Chromium. Run it with .venv/bin/python."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests" / "helpers"))

from browser import screenshot  # noqa: E402
from support import cudainfo  # noqa: E402

SIZE = 1180, 990


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for file in (ROOT / "samples/crashes").glob("gemm_edge.*"):
            shutil.copy(file, folder)
        os.chdir(folder)
        output = cudainfo("summary", "gemm_edge.nvcudmp.xz", "--source-map", "/src=.", "--format", "html")
        if output.status:
            sys.exit(output.err)
        (page := Path("summary.html")).write_text(output.out)
        picture = screenshot(page, "light", SIZE)
    picture.quantize(256, Image.Quantize.MEDIANCUT).save(ROOT / "docs/report.png", optimize=True)


if __name__ == "__main__":
    main()
