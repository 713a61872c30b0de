"""Random programs of views, writes in place, casts and reads give on Tenun exactly what they give on the CPU.

TENUN_TEST_SEED chooses the first seed, and TENUN_TEST_SCALE multiplies the number of programs. A failure prints its
program, with as few lines as still show it.
"""

import copy
import os
import random

import pytest
import torch

import tenun.torch

FIRST = int(os.environ.get("TENUN_TEST_SEED", 0))
PROGRAMS = 60 * int(os.environ.get("TENUN_TEST_SCALE", 1))
LINES = 40
TYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
SIZES = [1, 2, 2, 3, 3, 4, 4, 6, 17, 0]


class Writer:
    """Draws lines, and keeps those that the CPU accepts and whose results are defined."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names, self.lines, self.scope = [], [], scope_on("cpu")

    def program(self):
        while len(self.lines) < LINES:
            kinds = [self.view] * 7 + [self.write] * 7 + [self.copy] * 3 + [self.read] * 2 + [self.source]
            name = self.random.choice(self.names[-8:]) if self.names else None
            self.attempt(self.random.choice(kinds)(name, self.scope[name]) if name else self.source(None, None))
        return self.lines + [f"note({name})" for name in self.names]

    def attempt(self, line):
        if line is None:
            return
        is_expression = line.startswith("=")
        name = f"t{len(self.names)}"
        line = f"{name} {line}" if is_expression else line
        try:
            exec(line, self.scope)
        except (RuntimeError, IndexError, ValueError):
            return
        self.lines.append(line)
        self.names += [name] * is_expression

    def source(self, *_):
        shape = self.random.choices(SIZES, k=self.random.randint(0, 3))
        return f"= numbers({shape}, torch.{self.random.choice(TYPES)}, {self.random.randrange(100)}).to(device)"

    def subscript(self, x):
        def part(size):
            if size and self.random.random() < 0.3:
                return str(self.random.randrange(-size, size))
            return self.random.choice([":", "1:", ":-1", "::2", "1::3", f"{size // 2}:", "None, :"])

        return f"[{', '.join(map(part, x.shape)) or '...'}]"

    def view(self, name, x):
        dim, other = (self.random.randrange(max(x.dim(), 1)) for _ in range(2))
        strides = self.random.choices([0, 1, 2, 3, 5], k=2)
        # Any bits are an integer, but not any are a bool, and nothing fixes those of a NaN.
        integer = self.random.choice(TYPES[1:6]) if x.dtype != torch.bool else "uint8"
        options = [
            *[self.subscript(x)] * 4,
            f".permute({self.random.sample(range(x.dim()), x.dim())})",
            f".reshape(-1, {self.random.choice([1, 2, 3])})",
            ".flatten()",
            ".squeeze()",
            f".diagonal({self.random.randint(-1, 1)}, {dim}, {other})",
            f".unfold({dim}, 2, {self.random.randint(1, 3)})",
            f".expand({[2, *x.shape]})",
            f".chunk(2, {dim})[-1]",
            f".as_strided((2, 3), {strides}, {self.random.randrange(3)})",
            f".view(torch.{integer})" + (".clone()" if x.is_floating_point() or x.dtype == torch.bool else ""),
            ".detach()",
        ]
        return f"= {name}{self.random.choice(options)}" if x.dim() < 5 else None

    def operand_like(self, x):
        """One that does not share the memory of `x`, since a write would then depend on the order of elements."""
        name = self.random.choice([name for name in self.names if self.scope[name].shape == x.shape])
        shares = self.scope[name].untyped_storage().data_ptr() == x.untyped_storage().data_ptr()
        return f"tame({name}{self.random.choice(['.clone()', '.flip(-1)']) if shares else ''})", name, shares

    def write(self, name, x):
        number = self.random.randint(0, 3)
        if overlaps_itself(x):
            return f"{name}.fill_({number})" if 0 not in x.stride() else None
        tamed, other, shares = self.operand_like(x)
        plain = other if not shares and self.scope[other].dtype == x.dtype else tamed
        options = [
            f"{name}.fill_({number})",
            f"{name}.zero_()",
            f"{name}.copy_({plain})",
            f"{name}.add_({tamed}.to({name}.dtype))",
            f"{name}.mul_({self.random.choice([-1, 2])})",
            f"{name}.masked_fill_({other}.ne(0), {number})",
            f"{name}{self.subscript(x)} = {number}",
            f"{name}{self.subscript(x)} += {number}",
            f"{name}[torch.tensor([0]).to(device)] = {number}" if x.numel() else None,
            f"{name}.copy_(numbers({name}.shape, torch.{self.random.choice(TYPES)}, {number}))",
            f"torch.maximum({name}, {tamed}.to({name}.dtype), out={name})",
        ]
        return self.random.choice(options)

    def copy(self, name, x):
        dtype = self.random.choice(TYPES)
        options = [
            f"tame({name}).to(torch.{dtype})",
            f"{name}.to(torch.{self.random.choice(['bool', 'float32', 'float64'])})",
            f"{name}.clone()",
            f"{name}.contiguous()",
            f"copy.deepcopy({name})",
            f"{name}.cpu().to(device, copy=True)" if not overlaps_itself(x) and x.is_contiguous() else f"{name} * 1",
            f"torch.cat([{name}, {name}])",
        ]
        return f"= {self.random.choice(options)}"

    def read(self, name, x):
        return self.random.choice([f"note({name})", f"note({name}{self.subscript(x)})", "synchronize()"])


def overlaps_itself(x):
    places = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride(), 0)
    return places.unique().numel() < x.numel()


def numbers(shape, dtype, seed):
    return torch.randint(9, shape, generator=torch.Generator().manual_seed(seed)).to(dtype)


def scope_on(device):
    notes = []
    return {
        "torch": torch,
        "copy": copy,
        "device": device,
        "numbers": numbers,
        "tame": lambda x: x if x.dtype == torch.bool else x.clamp(0, 100).abs(),  # Any type holds these.
        "synchronize": torch.tenun.synchronize,
        "notes": notes,
        "note": lambda x: notes.append((x.dtype, x.shape, x.tolist())),
    }


def outcome(lines, device):
    scope = scope_on(device)
    try:
        exec("\n".join(lines), scope)
    except (RuntimeError, IndexError, ValueError, NameError) as error:
        return error
    return scope["notes"]


def differs(lines):
    expected = outcome(lines, "cpu")
    return not isinstance(expected, Exception) and outcome(lines, "tenun") != expected


@pytest.mark.parametrize("seed", range(FIRST, FIRST + PROGRAMS))
def test_a_random_program(seed):
    lines = Writer(seed).program()
    assert len(outcome(lines, "cpu")) > 5
    fallbacks = tenun.stats()["fallbacks"]
    if differs(lines):
        for index in reversed(range(len(lines))):
            if differs(fewer := lines[:index] + lines[index + 1 :]):
                lines = fewer
        pytest.fail("\n".join([*lines, f"cpu: {outcome(lines, 'cpu')}", f"tenun: {outcome(lines, 'tenun')}"]))
    assert tenun.stats()["fallbacks"] == fallbacks
