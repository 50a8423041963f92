"""Coverage of webhookd/ in every Python process that the tests start. It needs Python 3.12 or later.

coverage.py saves its data when a process exits, and the tests kill most replicas and workers. So each line is written
down when it first runs, and coverage.py only makes the report.
"""

import os
import sys

FOLDER_VARIABLE = "RECORD_LINES_IN"


def start():
    """`make coverage` has every process of the virtual environment call this, through a .pth file."""
    monitoring, events = sys.monitoring, sys.monitoring.events
    if monitoring.get_tool(monitoring.COVERAGE_ID):
        return  # Python reads a virtual environment's .pth files twice
    package = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))), "webhookd", "")
    record = os.open(f"{os.environ[FOLDER_VARIABLE]}/{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def on_start(code, _):
        if code.co_filename.startswith(package):
            monitoring.set_local_events(monitoring.COVERAGE_ID, code, events.LINE)
        return monitoring.DISABLE

    def on_line(code, line):
        os.write(record, f"{code.co_filename} {line}\n".encode())
        return monitoring.DISABLE

    monitoring.use_tool_id(monitoring.COVERAGE_ID, "coverage")
    monitoring.register_callback(monitoring.COVERAGE_ID, events.PY_START, on_start)
    monitoring.register_callback(monitoring.COVERAGE_ID, events.LINE, on_line)
    monitoring.set_events(monitoring.COVERAGE_ID, events.PY_START)


def install():
    import sysconfig

    if not hasattr(sys, "monitoring"):
        sys.exit("coverage needs Python 3.12 or later; remove .venv, and run make with PYTHON=python3.13")
    # By its path, since the repository is not on sys.path in every process.
    call = f"exec(compile(open({__file__!r}).read(), '', 'exec'), {{'__name__': 'start', '__file__': {__file__!r}}})"
    with open(f"{sysconfig.get_path('purelib')}/line_recorder.pth", "w") as file:
        file.write(f"import os; {FOLDER_VARIABLE!r} in os.environ and {call}\n")


def report(folder):
    from collections import defaultdict
    from pathlib import Path

    import coverage

    lines = defaultdict(set)
    for text in {text for record in Path(folder).iterdir() for text in record.read_text().splitlines()}:
        file, _, line = text.rpartition(" ")
        lines[file].add(int(line))
    measured = coverage.Coverage(data_file=None)
    measured.get_data().add_lines(lines)
    measured.report(sorted(map(str, Path("webhookd").rglob("*.py"))), show_missing=True, skip_covered=True)


if __name__ == "start":
    start()
elif __name__ == "__main__":
    {"install": install, "report": report}[sys.argv[1]](*sys.argv[2:])
