"""Reads what NVRTC has made of a kernel: its resources, its instructions and its loops."""

import dataclasses
import re
import shutil
import subprocess

_INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]+\*/\s+(?:@\S+\s+)?([A-Z].*?)\s*;")
_LABEL = re.compile(r"(\S+):$")
_BRANCH = re.compile(r"BRA\b.*`\((\S+)\)")


@dataclasses.dataclass(frozen=True)
class MachineCode:
    architecture: str
    registers: int  # of a thread
    stack_bytes: int  # of a thread. Spilled registers go there
    static_shared_bytes: int  # of a block, beyond what the launch asks for
    functions: dict[str, list[str]]  # the instructions and labels under each mangled name

    def instructions(self):
        return [line for lines in self.functions.values() for line in _without_labels(lines)]

    def loops(self, name):
        """Return the instructions of each loop in the functions whose mangled name has `name`.

        A loop is all from a label to a later branch to it, so inner loops count once.
        """
        found = []
        for lines in (lines for mangled, lines in self.functions.items() if name in mangled):
            for end, line in enumerate(lines):
                if (branch := _BRANCH.match(line)) and f"{branch[1]}:" in lines[:end]:
                    found.append(_without_labels(lines[lines.index(f"{branch[1]}:") : end + 1]))
        return found


def read(cubin, folder):
    """Disassemble machine code that has one kernel, with the `nvdisasm` on the path."""
    path = folder / "kernel.cubin"
    path.write_bytes(cubin)
    text = subprocess.check_output([shutil.which("nvdisasm"), path], text=True)
    (registers,) = _attributes(text, "REGCOUNT")
    shared = re.findall(r"\.section\s+\.nv\.shared\.(?!reserved)(.*?)(?=\n//-|\Z)", text, re.DOTALL)
    return MachineCode(
        architecture="sm_" + re.search(r"(?:\.target\s+sm_|EF_CUDA_SM)(\d+)", text)[1],
        registers=registers,
        stack_bytes=max(_attributes(text, "FRAME_SIZE")),
        static_shared_bytes=sum(map(int, re.findall(r"\.zero\s+(\d+)", "".join(shared)))),
        functions=_functions(text),
    )


def matching(pattern, instructions):
    """Return the instructions that start with this regular expression."""
    return [instruction for instruction in instructions if re.match(pattern, instruction)]


def _attributes(text, name):
    pattern = rf"nvinfo : EIATTR_{name}\n.*?index@\S+\n.*?\.word\s+(0x\w+)"
    return [int(number, 16) for number in re.findall(pattern, text, re.DOTALL)]


def _functions(text):
    functions, lines = {}, []
    for line in text[text.index("\n.text.") :].splitlines():
        if instruction := _INSTRUCTION.match(line):
            lines.append(instruction[1])
        elif label := _LABEL.match(line):
            if label[1].startswith(".L"):
                lines.append(line)
            else:
                lines = functions[label[1]] = []
    return functions


def _without_labels(lines):
    return [line for line in lines if not line.endswith(":")]
