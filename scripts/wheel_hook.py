"""Puts the built recorder into the wheel, so that users need no compiler. It loads with glibc 2.17 or later."""

import platform
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RecorderHook(BuildHookInterface):
    def initialize(self, version, build_data):
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable":
            return
        sys.path.insert(0, self.root)
        from cudainfo.recorder import building

        built = building.build(Path(self._folder.name, building.file_name()))
        if not isinstance(built, Path):
            self.app.display_warning(f"The wheel has no recorder, since {built.reason}; it is built on first use.")
            return
        build_data["force_include"][str(built)] = f"cudainfo/recorder/{built.name}"
        build_data.update(pure_python=False, tag=f"py3-none-manylinux_2_17_{platform.machine()}")

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()
