"""Compile cases of the corpus ahead of time, and check them, perhaps on another machine.

corpus.py compile CORPUS FOLDER [--cpu CLASSES] [--system NAMES] [--every N] CASES...
corpus.py check CORPUS FOLDER                  needs only NumPy and newir
corpus.py jit CORPUS [--every N] CASES...      through load_model
"""

import argparse
import sys
import tempfile
from pathlib import Path

import newir

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("action", choices=["compile", "check", "jit"])
parser.add_argument("corpus", type=Path)
parser.add_argument("cases", nargs="+")
parser.add_argument("--cpu")
parser.add_argument("--system")
parser.add_argument("--every", type=int, default=1, help="take one case in so many")
args = parser.parse_intermixed_args()
corpus = args.corpus.resolve()
folder = None if args.action == "jit" else Path(args.cases.pop(0))
sys.path.insert(0, str(corpus))
import check  # noqa: E402


def compile_case(case):
    path = folder / f"{case.relative_to(corpus)}.newir"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        newir.load_model(check.model_path(case, Path(scratch))).compile(path, args.cpu, args.system)


def check_case(case):
    if args.action == "jit":
        return check.run_case(case, newir.load_model, {})
    return check.run_case(case, newir.load_compiled, {})


if args.action == "check":
    cases = [corpus / str(path.relative_to(folder)).removesuffix(".newir") for path in sorted(folder.rglob("*.newir"))]
    check.model_path = lambda case, scratch: folder / f"{case.relative_to(corpus)}.newir"
else:
    cases = check.find_cases([corpus / case for case in args.cases])[:: args.every]
failed = 0
for case in cases:
    try:
        problem = compile_case(case) if args.action == "compile" else check_case(case)
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
    if problem:
        failed += 1
        print(f"FAIL {case.relative_to(corpus)}: {problem}", flush=True)
print(f"{args.action}: {len(cases) - failed} passed, {failed} failed")
sys.exit(failed > 0 or not cases)
