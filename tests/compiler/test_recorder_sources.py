"""The recorder's C sources: free of warnings and of cycles, and laid out as Python reads them."""

import subprocess
from graphlib import CycleError, TopologicalSorter

import pytest

from cudainfo.model.collectives import OPERATIONS
from cudainfo.recorder import layout, running_tests
from cudainfo.recorder.building import FLAGS, SOURCES

# Every hook's body is given its hook, and callbacks have fixed signatures, so parameters go unused by design.
STRICT = (*FLAGS, "-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter")
LAYERS = ("base", "record", "stacks", "hooks", "nan", "pytorch", "cuda", "guard", "nccl", "pytest", "loading")


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def uses_among(sources, folder):
    """Compiles them, and gives for each the others whose symbols it refers to."""
    definers, needs = {}, {}
    for source in sources:
        output_of("cc", *STRICT, "-c", source, "-o", folder / "object")
        symbols = [line.split()[:2] for line in output_of("nm", "-gP", folder / "object").splitlines()]
        needs[source] = {name for name, kind in symbols if kind in "Uw"}
        definers |= {name: source for name, kind in symbols if kind not in "Uw"}
    return {source: {definers[name] for name in names & definers.keys()} for source, names in needs.items()}


@pytest.fixture(scope="module")
def uses(tmp_path_factory):
    return uses_among(sorted(SOURCES.glob("*/*.c")), tmp_path_factory.mktemp("objects"))


def test_the_files_compile_without_warnings_and_form_no_cycle(uses):
    assert sum(map(len, uses.values())) > len(uses) > 10
    TopologicalSorter(uses).prepare()


def test_a_folder_uses_only_those_before_it(uses):
    level = {source: LAYERS.index(source.parent.name) for source in uses}
    assert [(user, used) for user in uses for used in uses[user] if level[used] > level[user]] == []


def test_a_cycle_through_a_variable_would_be_found(tmp_path):
    (tmp_path / "a.c").write_text("int count, b(void); int a(void) { return b(); }")
    (tmp_path / "b.c").write_text("extern int count; int b(void) { return count; }")
    with pytest.raises(CycleError):
        TopologicalSorter(uses_among(list(tmp_path.glob("*.c")), tmp_path)).prepare()


def test_python_and_the_compiler_agree_on_every_size_offset_and_constant(tmp_path):
    expected = dict(vars(layout.C))
    for name in layout.STRUCTURES:
        form = layout.form_of(name, entry_size=1 << 16)
        expected[f"sizeof({name})"] = form.size
        expected |= {f"offsetof({name}, {member})": offset for member, offset in form.offsets.items()}
    lines = "".join(f'printf("%ld\\n", (long){each});\n' for each in expected)
    source = f'#include "{SOURCES}/record/layout.h"\n#include <stdio.h>\nint main(void) {{\n{lines}}}\n'
    (tmp_path / "sizes.c").write_text(source)
    output_of("cc", tmp_path / "sizes.c", "-o", tmp_path / "sizes")
    assert dict(zip(expected, map(int, output_of(tmp_path / "sizes").split()), strict=True)) == expected


def test_the_stored_formats_keep_their_sizes():
    sizes = {name: [layout.form_of(name, format).size for format in (1, 2, 3)] for name in layout.STRUCTURES}
    assert [sizes[name] for name in ("Header", "Resource", "Launch")] == [
        [512, 688, 752],
        [112, 120, 120],
        [112, 136, 136],
    ]
    assert [sizes[name][-1] for name in ("Kernel", "Code", "Capture", "Communicator", "Collective")] == [
        24,
        56,
        32,
        32,
        88,
    ]


def test_the_operations_are_named_in_the_records_order():
    numbers = [getattr(layout.C, name.upper().replace("-", "_")) for name in OPERATIONS]
    assert numbers == list(range(1, len(OPERATIONS) + 1))


def test_python_and_the_compiler_agree_on_the_tests_block(tmp_path):
    facts = {f"offsetof(TestEntry, {member})": offset for member, offset in running_tests.FORM.offsets.items()}
    facts |= {"sizeof(TestEntry)": running_tests.FORM.size, **vars(running_tests.C)}
    lines = "".join(f'_Static_assert({each} == {value}, "");\n' for each, value in facts.items())
    (tmp_path / "sizes.c").write_text(f'#include "{SOURCES}/pytest/tests.h"\n{lines}')
    output_of("cc", "-fsyntax-only", tmp_path / "sizes.c")
