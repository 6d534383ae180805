"""Which tensor an address is in. The tensors are put into the record of gemm_edge, around its faulting launch."""

from support import ROOT

from cudainfo.api.sources import open_dump
from cudainfo.model.recorded import Lifetime, Tensor
from cudainfo.recorder.reading import read_record

SAMPLE = ROOT / "samples/crashes/gemm_edge"
RECORD = read_record(f"{SAMPLE}.record")
LAUNCH = [call for call in RECORD.calls if call.kernel][-1]
A = 0x7FF172000000
"""Its argument 0, at the start of 33,751,040 bytes."""


def tensor(address, shape, made, ended=None):
    """The times count from the launch."""
    life = Lifetime(LAUNCH.time + made, None, ended and LAUNCH.time + ended, None, LAUNCH.stack, LAUNCH.stack)
    return Tensor(life, address, shape[0] * shape[1] * 4, "float32", shape, None, 4)


def having(*tensors):
    return open_dump(f"{SAMPLE}.nvcudmp.xz").with_record(lambda: RECORD._replace(tensors=tensors))


def test_the_holder_is_the_tensor_and_beyond_it_the_segment():
    own = tensor(A, (4, 8), -9)
    addresses = having(own).addresses
    assert (addresses.holder(A + 127).tensor, addresses.holder(A + 127).size) == (own, 128)
    assert addresses.holder(A + 128) == addresses.segment(A) == having().addresses.holder(A)


def test_an_argument_is_resolved_as_of_its_launch():
    earlier, given, later = tensor(A, (1, 8), -9, -8), tensor(A, (2, 8), -7, 1), tensor(A, (3, 8), 2)
    gpu = having(earlier, given, later)
    assert gpu.addresses.holder(A, gpu.grids[0]).tensor == gpu.addresses.holder(A).tensor == given
    assert gpu.addresses.holder(A).status == "Live"
    assert gpu.addresses.holder(A + 64).tensor == later
    assert gpu.addresses.holder(A + 64, gpu.grids[0]).tensor is None
