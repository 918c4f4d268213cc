"""How long a user waits: python benchmarks/startup.py [--rounds N]

Commands are timed as whole processes, in turn with their PyTorch counterparts. The TUI runs on a
pseudo-terminal, and is timed from the start or a key until the words that answer it have been written.
"""

import argparse
import compileall
import fcntl
import os
import pty
import select
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Callable
from pathlib import Path

PROGRAM = "a = torch.randn(8, 3, 32, 32).to(memory_format=torch.channels_last); a + torch.ones(3, 1, 1)"
HUGE = "a = torch.randn(2**20, 2**20); a + a.t()"
OPSCOPE = [sys.executable, "-m", "opscope"]
ROWS, COLUMNS = 48, 160
KEY_BUDGET_SECONDS = 0.05


def process_seconds(*command: str) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


class Tui:
    def __init__(self) -> None:
        self.terminal, inner = pty.openpty()
        fcntl.ioctl(inner, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        environment = os.environ | {"TERM": "xterm-256color", "COLUMNS": str(COLUMNS), "LINES": str(ROWS)}
        started = time.perf_counter()
        self.process = subprocess.Popen(
            [*OPSCOPE, "tui"], stdin=inner, stdout=inner, stderr=inner, env=environment
        )
        os.close(inner)
        self._read_until("decided the order")
        self.first_plan_seconds = time.perf_counter() - started

    def answer_seconds(self, key: str, words: str) -> float:
        self._drain()
        started = time.perf_counter()
        os.write(self.terminal, key.encode())
        self._read_until(words)
        return time.perf_counter() - started

    def close(self) -> None:
        os.write(self.terminal, b"\x11")  # ctrl+q
        while self.process.poll() is None:
            self._drain()
        os.close(self.terminal)

    def _read_until(self, words: str) -> None:
        seen = b""
        while words.encode() not in seen:
            if not select.select([self.terminal], [], [], 30)[0]:
                self.process.kill()
                raise SystemExit(f"the TUI never showed {words!r}")
            seen += os.read(self.terminal, 1 << 16)

    def _drain(self) -> None:
        try:
            while select.select([self.terminal], [], [], 0.08)[0] and os.read(self.terminal, 1 << 16):
                pass
        except OSError:  # the app has left
            pass


def first_plan_seconds() -> float:
    tui = Tui()
    tui.close()
    return tui.first_plan_seconds


def key_seconds(rounds: int) -> dict[str, list[float]]:
    tui = Tui()
    times: dict[str, list[float]] = {"step": [], "memory step": [], "re-plan": []}
    for _ in range(rounds):
        times["step"] += [
            tui.answer_seconds("n", "is not allocated yet"),
            tui.answer_seconds("p", "decided the"),
        ]
    tui.answer_seconds("2", "to come")
    times["memory step"] = [tui.answer_seconds("\x1b[C", "element ") for _ in range(2 * rounds)]
    tui.answer_seconds("1", "decided the order")
    tui.answer_seconds("e", "complete")
    tui.answer_seconds("[0]", "bias[0]")
    for _ in range(rounds):
        for digit in "12":
            os.write(tui.terminal, b"\x1b[D\x1b[1;2D")  # select the index, which the next key replaces
            times["re-plan"].append(tui.answer_seconds(digit, f"bias[{digit}]\x1b"))
            os.write(tui.terminal, b"\x1b[C")
    tui.close()
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    contenders: dict[str, Callable[[], float]] = {
        "import torch": lambda: process_seconds(sys.executable, "-c", "import torch"),
        "the program in torch": lambda: process_seconds(sys.executable, "-c", f"import torch; {PROGRAM}"),
        "explain": lambda: process_seconds(*OPSCOPE, "explain", PROGRAM),
        "explain, 4 TiB": lambda: process_seconds(*OPSCOPE, "explain", HUGE),
        "explain, 4 TiB, cuda": lambda: process_seconds(*OPSCOPE, "explain", HUGE, "--device", "cuda"),
        "run, warm": lambda: process_seconds(*OPSCOPE, "run", PROGRAM),
        "TUI, first plan": first_plan_seconds,
    }
    for package in ("engine", "workbench"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)  # as an installer does
    for measure in contenders.values():
        measure()  # fills the kernel cache and the file cache
    samples = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    seconds = {name: statistics.median(sample[name] for sample in samples) for name in contenders}
    goals = {name: ("the program in torch", 0.3) for name in contenders if name.startswith("explain")}
    goals |= {"run, warm": ("the program in torch", 0.75), "TUI, first plan": ("import torch", 0.6)}
    met = []
    for name, time_taken in seconds.items():
        line = f"{name:22}{time_taken * 1000:7.0f} ms"
        if name in goals:
            rival, goal = goals[name]
            met.append((ratio := time_taken / seconds[rival]) <= goal)
            line += f"  {ratio:.2f}x {rival} (goal {goal}x){'' if met[-1] else '  MISSED'}"
        print(line)
    for name, times in key_seconds(2 * rounds).items():
        met.append((median := statistics.median(times)) <= KEY_BUDGET_SECONDS)
        spread = f"slowest {max(times) * 1000:.0f} ms (goal {KEY_BUDGET_SECONDS * 1000:.0f} ms)"
        print(f"{'TUI, ' + name:22}{median * 1000:7.0f} ms  {spread}{'' if met[-1] else '  MISSED'}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OPSCOPE_CACHE_DIR"] = folder  # keeps these programs out of the user's history
        sys.exit(main())
