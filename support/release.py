"""Released code, taken from this repository's history."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMIT = "e68b406"  # the last release, 0.2.0
FORMATS = {1: "ea3bb13", 2: "e68b406"}  # each version of the schema, and the commit that released it


def unpack(directory: Path, commit: str = COMMIT) -> Path:
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        cause = archive.stderr.decode().strip()
        raise LookupError(f"git has no commit {commit} ({cause}); run `git fetch --unshallow`")
    directory.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory
