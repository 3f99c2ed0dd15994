"""Run benchmarks, and put each one's table between its markers in the manual."""

import argparse
import importlib
import re
import shutil
import tempfile
from pathlib import Path

PAGES = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subjects", nargs="*", help="By default, all that the manual holds.")
    parser.add_argument("--work", type=Path, help="Keep the simulated inputs in this folder.")
    arguments = parser.parse_args()
    pages = {name: p for p in PAGES for name in re.findall(r"<!-- (\w+) -->", p.read_text())}
    for subject in arguments.subjects or pages:
        with tempfile.TemporaryDirectory() as temporary:
            work = arguments.work or Path(temporary)
            work.mkdir(parents=True, exist_ok=True)
            table = importlib.import_module(f"benchmarks.{subject}").run(work).markdown()
            shutil.rmtree(work / "outputs", ignore_errors=True)
        print(table, flush=True)
        start, end = f"<!-- {subject} -->\n", f"<!-- /{subject} -->\n"
        before, _, rest = pages[subject].read_text().partition(start)
        pages[subject].write_text(before + start + table + end + rest.partition(end)[2])


main()
