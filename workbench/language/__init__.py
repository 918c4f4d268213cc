"""The program language: PyTorch as people type it, parsed as data and interpreted on any backend."""

from opscope.workbench.language.backend import Backend, Call, Hook
from opscope.workbench.language.chains import chain
from opscope.workbench.language.engine_backend import EngineBackend
from opscope.workbench.language.interpreter import Interpreter
from opscope.workbench.language.parser import Program, parse, read_program
from opscope.workbench.language.running import Run, run_program
from opscope.workbench.language.source import ProgramError, Source, Span

__all__ = [
    "Backend",
    "Call",
    "EngineBackend",
    "Hook",
    "Interpreter",
    "Program",
    "ProgramError",
    "Run",
    "Source",
    "Span",
    "chain",
    "parse",
    "read_program",
    "run_program",
]
