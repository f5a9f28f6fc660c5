"""Counts the GPU instructions that the 2-norm's kernel runs for each element. It needs no GPU.

    python benchmarks/count_instructions.py 80 90 100

The script compiles src/cuda/launch.cu with nvcc and disassembles it with cuobjdump, which comes
with the CUDA toolkit and with Triton. For each dtype and number of digits, it takes the shortest
loop through the vector loads and that arithmetic, and divides its length by the elements loaded.
The results are counts, not timings.
"""

import argparse
import heapq
import re
import shutil
import subprocess
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

KERNEL = "MeasureILi2E"  # How Measure<2> appears in a mangled name.
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\w+ )?(\S+) ?([^;]*);")
PRODUCTS_BY_DIGITS = {1: 1, 2: 3}  # A square of n digits takes n(n + 1)/2 products.


class Instruction(NamedTuple):
    address: int
    conditional: bool
    opcode: str
    operands: str


class Block(NamedTuple):
    """Instructions that always run together, and the addresses of the blocks that may follow."""

    instructions: list[Instruction]
    successors: list[int]


def disassemble(root: Path, architecture: int) -> list[Instruction]:
    """Compiles the kernels for one architecture, and returns the 2-norm's instructions."""
    tritons = Path(sysconfig.get_path("purelib"), "triton/backends/nvidia/bin/cuobjdump")
    with tempfile.TemporaryDirectory() as folder:
        cubin = Path(folder, "kernels.cubin")
        command = ["nvcc", "-std=c++20", "-cubin", f"-arch=sm_{architecture}", "-Iinclude", "-Isrc"]
        subprocess.run([*command, "src/cuda/launch.cu", f"-o={cubin}"], cwd=root, check=True)
        cuobjdump = shutil.which("cuobjdump") or tritons
        listing = subprocess.check_output([cuobjdump, "-sass", cubin], text=True)
    (function,) = (text for text in listing.split("Function : ") if KERNEL in text.split("\n")[0])
    return [
        Instruction(int(address, 16), bool(predicate), opcode, operands)
        for address, predicate, opcode, operands in INSTRUCTION.findall(function)
    ]


def split_into_blocks(instructions: list[Instruction]) -> dict[int, Block]:
    """Returns the basic blocks by their first address."""
    targets = {
        one.address: int(one.operands.rpartition("0x")[2], 16)
        for one in instructions
        # Before sm_90, a jump back over a long distance is written as a conditional call.
        if one.opcode.startswith("BRA") or (one.opcode.startswith("CALL") and one.conditional)
    }
    starts = set(targets.values())
    blocks = {}
    body: list[Instruction] = []
    for one, following in pairwise(instructions):
        body.append(one)
        jumps = one.address in targets or one.opcode == "EXIT"
        if not jumps and following.address not in starts:
            continue
        successors = []
        if one.address in targets:
            successors.append(targets[one.address])
        if not jumps or one.conditional or "," in one.operands:
            successors.append(following.address)
        blocks[body[0].address] = Block(body, successors)
        body = []
    return blocks


def shortest_path(blocks: dict[int, Block], start: int, end: int) -> list[int]:
    """Returns the blocks from `start` up to, but without, `end`; none if there is no path."""
    queue: list[tuple[int, int, list[int]]] = [(0, start, [])]
    seen = set()
    while queue:
        length, address, path = heapq.heappop(queue)
        if address == end:
            return path
        if address in seen or address not in blocks:
            continue
        seen.add(address)
        for successor in blocks[address].successors:
            longer = length + len(blocks[address].instructions)
            heapq.heappush(queue, (longer, successor, [*path, address]))
    return []


def count(instructions: list[Instruction], prefix: str) -> int:
    return sum(one.opcode.startswith(prefix) for one in instructions)


def dtype_of(loop: list[Instruction]) -> str:
    """Tells the dtype by how the loop unpacks its elements."""
    if count(loop, "HADD2.F32") > 8:
        return "float16"
    if any(re.search("0x7fff7fff|0x80008000|0xffff0000", one.operands) for one in loop):
        return "bfloat16"
    return "float32"


def hot_loops(blocks: dict[int, Block]) -> Iterator[tuple[str, int, int, list[Instruction]]]:
    """Yields each hot loop's dtype, digits, number of elements and instructions."""
    # Loads with a condition are for the ends of a tensor.
    loads = [
        at
        for at, block in blocks.items()
        if count([one for one in block.instructions if not one.conditional], "LDG.E.128") >= 4
    ]
    sums = [at for at, block in blocks.items() if count(block.instructions, "IMAD.WIDE") >= 16]
    for arithmetic in sums:
        load = min(loads, key=lambda at: len(shortest_path(blocks, at, arithmetic)))
        path = shortest_path(blocks, load, arithmetic) + shortest_path(blocks, arithmetic, load)
        loop = [one for address in path for one in blocks[address].instructions]
        dtype = dtype_of(loop)
        elements = count(loop, "LDG.E.128") * (4 if dtype == "float32" else 8)
        # Three digits have an inner loop over vectors, which matches neither number of products.
        products = count(blocks[arithmetic].instructions, "IMAD.WIDE") / elements
        for digits, expected in PRODUCTS_BY_DIGITS.items():
            if abs(products - expected) < 0.1:
                yield dtype, digits, elements, loop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architectures", type=int, nargs="+", help="such as 90, for sm_90")
    parser.add_argument(
        "--root", type=Path, default=Path(__file__).parent.parent, help="a checkout"
    )
    arguments = parser.parse_args()
    print("| architecture | dtype | digits | instructions an element | the most frequent |")
    print("|---|---|---|---|---|")
    for architecture in arguments.architectures:
        blocks = split_into_blocks(disassemble(arguments.root, architecture))
        for dtype, digits, elements, loop in sorted(hot_loops(blocks)):
            opcodes = Counter(one.opcode.partition(".")[0] for one in loop).most_common(8)
            frequent = ", ".join(f"{name} {number / elements:.1f}" for name, number in opcodes)
            total = len(loop) / elements
            print(f"| sm_{architecture} | {dtype} | {digits} | {total:.1f} | {frequent} |")


if __name__ == "__main__":
    main()
