import shutil

import pytest
from support import missing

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
