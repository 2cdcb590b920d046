"""The last release's code, taken from this repository's history."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMIT = "ea3bb13"


def unpack(directory: Path, commit: str = COMMIT) -> Path:
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        cause = archive.stderr.decode().strip()
        raise LookupError(f"git has no commit {commit} ({cause}); run `git fetch --unshallow`")
    directory.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory
