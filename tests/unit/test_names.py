import json
import shutil
import string
import subprocess
import sys

import pytest
from support import ROOT, missing

from cudainfo.cubin.names import full_name, short_name, shorten


@pytest.mark.parametrize(
    ("symbol", "short", "full"),
    [
        ("_Z10all_reduceIiLi4EEvPVT_PS0_b", "all_reduce", "void all_reduce<int, 4>(int volatile*, int*, bool)"),
        ("gather_rows", "gather_rows", "gather_rows"),
        ("i", "i", "i"),
        ("_Znonsense", "_Znonsense", "_Znonsense"),
        ("$_Z7divergePii$_Z8odd_pathi", "odd_path", "odd_path(int)"),
        ("__nv_static_5_a1_cu__Z1fv", "f", "f()"),
        ("_ZN12_INTERNAL_a11fEv", "f", "_INTERNAL_a1::f()"),
        ("_ZZ4mainENKUliE_clEi", "main::{lambda#1}::operator()", "main::{lambda(int)#1}::operator()(int) const"),
    ],
)
def test_symbols(symbol, short, full):
    assert (short_name(symbol), full_name(symbol)) == (short, full)


@pytest.mark.parametrize(
    ("signature", "short"),
    [
        ("void (anonymous namespace)::k<a::b<c>, 3>(int)", "(anonymous namespace)::k"),
        ("std::enable_if<((2)>(1)), unsigned int>::type ns::S<int>::get<2>() const &", "ns::S::get"),
        ("bool operator< <T>(T, T)", "operator<"),
        ("S::operator>>(int)", "S::operator>>"),
        ("S::operator bool() const", "S::operator bool"),
        ("S::operator[](int)", "S::operator[]"),
        ("f()::{lambda()#1}::operator()() const::{lambda(int)#2}::g(int)", "f::{lambda#1}::operator()::{lambda#2}::g"),
        ("name[abi:cxx11](int)", "name"),
    ],
)
def test_signatures(signature, short):
    assert shorten(signature) == short


def test_a_name_as_long_as_cutlass_makes_them():
    if not shutil.which("c++filt"):
        missing("c++filt")
    assert short_name("_ZN7cutlass6KernelI" + "Li128E" * 400 + "EEvv") == "cutlass::Kernel"


def pairs_of_pairs(depth):
    """Each level doubles the signature."""
    references = "".join(f"S{digit}_E" for digit in (string.digits + string.ascii_uppercase)[1 : depth + 1])
    return f"_Z1kI1PI{'S0_I' * depth}iiE{references}Evv"


def packs_of_packs(depth, members):
    return f"_Z1kIJ{'i' * members}EEv{'Dp1PIT_' * depth}{'E' * depth}"


def test_names_that_expand_within_reason_are_read():
    if not shutil.which("c++filt"):
        missing("c++filt")
    assert full_name(pairs_of_pairs(1)) == "void k<P<P<int, int>, P<int, int> > >()"
    assert full_name(pairs_of_pairs(14)).count("int") == 2**15
    assert full_name(packs_of_packs(4, 3)).count("int") == 3 + 3 + 9 + 27 + 81


@pytest.mark.parametrize("symbol", [*map(pairs_of_pairs, (18, 26, 35)), packs_of_packs(4, 100)], ids=len)
def test_a_name_that_expands_without_end_stays_mangled(symbol):
    program = (
        "import json, resource, sys; from cudainfo.cubin.names import full_name;"
        "resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31));"
        "print(json.dumps([full_name(sys.argv[1])[:2000], open('/proc/self/status').read()]))"
    )
    result = subprocess.run([sys.executable, "-c", program, symbol], capture_output=True, cwd=ROOT, timeout=60)
    name, status = json.loads(result.stdout)
    assert (name, result.stderr) == (symbol, b"")
    assert int(status.partition("VmHWM:")[2].split()[0]) < 100_000
