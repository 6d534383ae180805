"""Writes CUDA programs whose kernels each have one planted bad access. The same seed gives the same programs.

Each kernel has a twin that logs the thread and address of every index outside the array, instead of using it.
The program runs the twin, prints its log as the truth, and then runs the kernel. Where the index is loaded, the
program also prints the bad value and its element. Some kernels assert that the index is in the array.
"""

import random
from typing import NamedTuple

KERNELS_PER_PROGRAM = 10
ELEMENTS = 1 << 16
COMPUTED = ("stride", "tile", "divide", "loop", "grid-stride", "walk", "conditional")
LOADED = ("gather", "chase", "gather-loop", "rows", "offsets", "shuffled", "staged")
_NARROW = {
    "signed char": (40, 127),
    "unsigned char": (128, 255),
    "short": (20000, 32767),
    "unsigned short": (40000, 65535),
}
"""The range of a bad entry in a table of such a type."""
_ASSERTS = ("assert(i >= 0 && i < s.count);", "assert(i >= 0); assert(i < s.count);", "assert((size_t)i < COUNT);")
_SIZES = {"char": 1, "short": 2, "int": 4, "float": 4, "double": 8}
_PRELUDE = r"""
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <vector>
struct Shape { int rows, columns, pitch, steps, count; };
struct Use { unsigned block[3], thread[3]; unsigned long long address; };
__device__ unsigned logged;
__device__ Use uses[4096];
__device__ double spare;
template <class T> __device__ T *checked(T *array, long long index, long long count, int space) {
  if (index >= 0 && index < count) return array + index;
  unsigned long long base = space == 1 ? __cvta_generic_to_shared(array) : space == 2 ? __cvta_generic_to_local(array)
                                                                                      : (unsigned long long)array;
  unsigned at = atomicAdd(&logged, 1);
  if (at < 4096)
    uses[at] = {{blockIdx.x, blockIdx.y, 0}, {threadIdx.x, threadIdx.y, 0}, base + index * sizeof(T)};
  return (T *)&spare;
}
void print_truth() {
  static Use found[4096];
  unsigned count;
  cudaMemcpyFromSymbol(&count, logged, 4);
  cudaMemcpyFromSymbol(found, uses, sizeof found);
  for (Use *u = found; u < found + count && u < found + 4096; u++)
    printf("truth %u %u %u %u %llu\n", u->block[0], u->block[1], u->thread[0], u->thread[1], u->address);
  fflush(stdout);
}
template <class E> void plant(std::vector<E> &table, int element, long long value) {
  table[element] = value;
  printf("value %lld %d\n", (long long)table[element], element);
}
template <class T> T *filled(const std::vector<T> &values) {
  T *copy;
  cudaMalloc(&copy, values.size() * sizeof(T));
  cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
  return copy;
}
"""


class Kernel(NamedTuple):
    name: str
    shape: str
    space: str
    traits: str
    device_code: str
    launch: str


class Program(NamedTuple):
    name: str
    flags: str
    kernels: list[Kernel]

    @property
    def source(self):
        cases = "".join(f"  case {at}: {{\n{k.launch}  }} break;\n" for at, k in enumerate(self.kernels))
        main = f"int main(int, char **words) {{\n  switch (atoi(words[1])) {{\n{cases}  }}\n"
        return _PRELUDE + "".join(k.device_code for k in self.kernels) + main + "  return cudaDeviceSynchronize();\n}\n"


def programs(seed, kernels):
    """A third of them are built with -G."""
    chance = random.Random(seed)
    return [
        Program(
            f"planted{number}",
            "-G" if number % 3 == 2 else "-O3 -lineinfo",
            [_kernel(f"kernel{number}_{at}", chance) for at in range(KERNELS_PER_PROGRAM)],
        )
        for number in range(-(-kernels // KERNELS_PER_PROGRAM))
    ]


def _kernel(name, chance):
    pick, between = chance.choice, chance.randint
    shape, space = pick(COMPUTED + LOADED), pick(("global",) * 4 + ("shared", "local"))
    verb = pick(("load", "load", "store", "store") + (("atomic",) if space != "local" else ()))
    element = pick(("int", "float")) if verb == "atomic" else pick(list(_SIZES))
    index = pick(("int", "unsigned", "long long", "size_t"))
    count = {"global": ELEMENTS, "shared": 512, "local": 32}[space]
    is_called, ending = chance.random() < 0.3, pick(("none", "barrier", "work"))
    block = pick(((16, 8), (32, 4), (8, 8))) if shape == "tile" else (pick((32, 64, 96, 128)), 1)
    grid = (between(1, 3), between(1, 2) if shape == "tile" else 1)
    threads, steps = block[0] * block[1] * grid[0] * grid[1], between(2, 40)
    who, when = chance.randrange(threads), chance.randrange(steps)
    far = between(1 << 28, 1 << 30) if space == "global" else between(1 << 17, 1 << 19)
    if space == "global" and index in ("int", "long long") and chance.random() < 0.2:
        far = -far
    # Either one thread's index is far off, or a pitch that is far too large sends every thread from some row on astray.
    is_overrun = space == "global" and far > 0 and shape in ("stride", "tile", "divide") and chance.random() < 0.4
    check = pick(_ASSERTS).replace("COUNT", str(count)) if chance.random() < (0.4 if shape in LOADED else 0.1) else ""
    entry_type, scale = pick(("int", "long long") + (("unsigned",) if far > 0 else ())), 1
    if shape == "rows":
        # One byte cannot lead far enough to fault.
        entry_type = pick([each for each in _NARROW if check or "short" in each])
        scale = {"global": 4096, "shared": 16, "local": 8}[space]
        far = between(*_NARROW[entry_type]) * (-1 if far < 0 and "unsigned" not in entry_type else 1)
    body, entry = _body(shape, chance, count, is_overrun, who, when, threads, steps)
    body = body.replace("SCALE", str(scale))
    if chance.random() < 0.3:
        body = body.replace("who", str(who)).replace("far", f"({far})")

    def code(suffix, place, check=""):
        use = {"load": f"sum += {place}", "store": f"{place} = (T)id", "atomic": f"atomicAdd(&{place}, (T)1)"}[verb]
        helper = f"__device__ __noinline__ T touch{suffix}(T *array, I i, int id, T sum) {{ {use}; return sum; }}\n"
        array = {
            "global": "T *array = data;",
            "shared": f"__shared__ T array[{count}];\n  for (int j = in_block; j < {count}; j += {block[0] * block[1]})"
            " array[j] = j;\n  __syncthreads();",
            "local": f"T array[{count}];\n  for (int j = 0; j < {count}; j++) array[j] = j + id;",
        }[space]
        kept = "" if space == "global" else f"sum += array[(id + s.steps) % {count}];"
        work = "for (int j = 0; j < s.steps; j++) sum = sum * 3 + table[j];"
        after = {"none": "", "barrier": "__syncthreads();", "work": work}[ending]
        is_used = verb == "load" or kept or ending != "none"
        return (helper if is_called else "") + (
            f"__global__ void {name}{suffix}(T *data, const E *table, T *out, Shape s, int who, I far) {{\n"
            "  int in_block = threadIdx.y * blockDim.x + threadIdx.x;\n"
            "  int id = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x * blockDim.y + in_block;\n"
            f"  T sum = 0;\n  {array}\n"
            f"  {body.replace('USE', check + (f'sum = touch{suffix}(array, i, id, sum)' if is_called else use))}\n"
            f"  {after}\n  {kept}\n  {'out[id] = sum;' if is_used else ''}\n}}\n"
        )

    twin = f"*checked(array, i, {count}, {('global', 'shared', 'local').index(space)})"
    device_code = f"namespace of_{name} {{\nusing T = {element};\nusing I = {index};\nusing E = {entry_type};\n"
    device_code += f"{code('', 'array[i]', check)}{code('_twin', twin)}}}\n"
    call = f"<<<dim3{grid}, dim3{block}>>>(data, entries, out, Shape{{{threads}, {between(5, 37)}, "
    call += f"{between(1, 9)}, {steps}, {count}}}, {who}, {far});\n"
    launch = (
        f"    using namespace of_{name};\n    std::vector<E> table({ELEMENTS});\n"
        f"    for (int j = 0; j < {ELEMENTS}; j++) table[j] = (j * {between(3, 999) | 1} + 5) % {count // scale};\n"
        f"    {entry.replace('far', str(far))}\n    E *entries = filled(table);\n"
        f"    T *out = filled(std::vector<T>({threads})), *data = filled(std::vector<T>({ELEMENTS}));\n"
        f"    {name}_twin{call}    print_truth();\n    {name}{call}"
    )
    traits = [element, index, verb, ending, *(["call"] if is_called else []), *(["overrun"] if is_overrun else [])]
    traits += [*([f"table of {entry_type}"] if shape in LOADED else []), *(["assert"] if check else [])]
    return Kernel(name, shape, space, " ".join(traits), device_code, launch)


def _body(shape, chance, count, is_overrun, who, when, threads, steps):
    """The code around the access, which is USE with the index `i`, and the host's change to the table."""
    a, b = chance.randint(1, 7), chance.randint(0, 20)
    plant, looped = "if (id == who) i += far;", f"if (id == who && k == {when}) i += far;"
    if is_overrun:
        plant = "i += (I)(id >= who) * far;"
    two_d = "I row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;"
    each_step = "for (int k = 0; k < s.steps; k++)"
    if shape == "stride":
        return f"I i = ((I)id * s.pitch * {a} + {b}) % {count}; {plant} USE;", ""
    if shape == "tile":
        return f"{two_d} I i = (row * s.columns * {a} + column) & {count - 1}; {plant} USE;", ""
    if shape == "divide":
        return f"I i = ((I)id / s.columns * s.pitch + (I)id % s.columns) % {count}; {plant} USE;", ""
    if shape == "gather":
        return f"I i = table[id * {a} + {b}]; USE;", f"plant(table, {who * a + b}, far);"
    if shape == "rows":
        return "I i = (I)table[id] * SCALE + id % SCALE; USE;", f"plant(table, {who}, far);"
    if shape == "offsets":
        rising = f"for (int j = 0; j <= {threads}; j++) table[j] = j * {count - 1} / {threads};"
        middle = "I first = table[id], length = table[id + 1] - first, i = first + length / 2; USE;"
        return middle, f"{rising} plant(table, {who + 1}, far);"
    if shape == "shuffled":
        return f"I i = __shfl_xor_sync(~0u, table[id], {a}); USE;", f"plant(table, {who}, far);"
    if shape == "staged":
        staging = "__shared__ E staged[128]; staged[in_block] = table[id]; __syncthreads();"
        return f"{staging} I i = staged[(in_block + {5 * b}) % blockDim.x]; USE;", f"plant(table, {who}, far);"
    if shape == "chase":
        first = f"for (int j = 0; j < {threads}; j++) table[1000 + j] = 3000 + (j * 7 + {b}) % {threads};"
        return "I i = table[table[1000 + id]]; USE;", f"{first} plant(table, table[{1000 + who}], far);"
    if shape == "loop":
        return f"{each_step} {{ I i = ((I)id * {a} + k * s.pitch) % {count}; {looped} USE; }}", ""
    if shape == "grid-stride":
        loop = "for (I j = id; j < (I)s.rows * s.steps; j += gridDim.x * blockDim.x)"
        return f"{loop} {{ I i = j % {count}; if (j == who + {when * threads}) i += far; USE; }}", ""
    if shape == "gather-loop":
        return f"{each_step} {{ I i = table[id * s.steps + k]; USE; }}", f"plant(table, {who * steps + when}, far);"
    if shape == "walk":
        step = f"i = id == who && k == {min(when, steps - 2)} ? i + far : (i + s.pitch) & {count - 1};"
        return f"I i = id & {count - 1}; {each_step} {{ USE; {step} }}", ""
    return f"if (table[id] & 1) {{ I i = (id * {a}) % {count}; {plant} USE; }}", f"table[{who}] |= 1;"
