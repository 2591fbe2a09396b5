"""Time paddleocr 3 on one page, with newir and with Paddle underneath.

    python -m benchmarks.paddleocr MODELS

This Python needs newir, paddleocr and paddlepaddle. MODELS holds PP-OCRv4_mobile_det and PP-OCRv4_mobile_rec, as
`.ci/clients` leaves them in build/clients/models. Run it with -m, since as a script it would hide paddleocr itself.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.clients import setting

#: Reads the page once for each line of its input, and reports the seconds and the text.
WORKER = """
import json, sys, time
start = time.perf_counter()
import paddleocr
reader = paddleocr.PaddleOCR(**json.loads(sys.argv[1]))
while True:
    text = reader.predict("page.png")[0]["rec_texts"]
    print("\\nRESULT", json.dumps([time.perf_counter() - start, text]), flush=True)
    if not sys.stdin.readline():
        break
    start = time.perf_counter()
"""
#: Each engine's launcher, and its options. Paddle uses oneDNN unless it is told not to.
ENGINES = {
    "newir": (["-m", "newir.as_paddle"], {}),
    "Paddle": ([], {}),
    "Paddle, oneDNN off": ([], {"enable_mkldnn": False}),
}


class Failed(Exception):
    pass


class Reader:
    """A process with paddleocr in it. `first` is the seconds from the start of its imports to its first result."""

    def __init__(self, engine, options, folder, processes):
        launcher, own_options = ENGINES[engine]
        self.log = folder / f"{engine}.log"
        with self.log.open("w") as log:
            process = subprocess.Popen(
                [sys.executable, *launcher, "worker.py", json.dumps(options | own_options)],
                cwd=folder,
                env=setting.offline_environment(folder),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.process = processes.enter_context(process)
        self.first = self.result()

    def result(self):
        report = next((line for line in self.process.stdout if line.startswith("RESULT")), None)
        if report is None:
            raise Failed(self.log.read_text().strip().rpartition("\n")[2])
        seconds, text = json.loads(report.removeprefix("RESULT"))
        if setting.letters(text) != setting.letters(setting.LINES):
            raise Failed(f"it read {text}")
        return seconds

    def read_again(self):
        print(file=self.process.stdin, flush=True)
        return self.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    options = setting.paddleocr_3_options(arguments.models.absolute()) | {"cpu_threads": arguments.threads}

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as processes:
        folder = Path(scratch)
        setting.draw_page(folder / "page.png")
        (folder / "worker.py").write_text(WORKER)
        with contextlib.ExitStack() as warming:  # fills newir's cache of kernels, and the system's of files
            Reader("newir", options, folder, warming)
        readers = {}
        for engine in ENGINES:
            try:
                readers[engine] = Reader(engine, options, folder, processes)
            except Failed as error:
                print(f"{engine} failed: {error}\n")
        # They take turns, so that a slow spell hits them all.
        rounds = [[reader.read_again() for reader in readers.values()] for _ in range(arguments.rounds)]

    print("| Under paddleocr | A page | From start to the first page |\n| --- | --: | --: |")
    for (engine, reader), seconds in zip(readers.items(), zip(*rounds)):
        print(f"| {engine} | {statistics.median(seconds):.2f} s | {reader.first:.1f} s |")


if __name__ == "__main__":
    main()
