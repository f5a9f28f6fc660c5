"""Prints one table of sessions, times and results from the reports that `nox --report` writes."""

import json
import sys
from pathlib import Path


def main() -> None:
    """Prints the sessions of the reports that the command line names."""
    print(f"\n{'Session':<28} {'Time':>6}  Result")
    for report in map(Path, sys.argv[1:]):
        if not report.exists():
            print(f"{report.name:<28} {'':>6}  FAILED before any session ran")
            continue
        for session in json.loads(report.read_text())["sessions"]:
            name = min(session["signatures"], key=len, default=session["name"])
            minutes, seconds = divmod(round(session["duration"]), 60)
            result = "passed" if session["result"] == "success" else session["result"].upper()
            print(f"{name:<28} {minutes:>3}:{seconds:02}  {result} {session['reason'] or ''}")


if __name__ == "__main__":
    main()
