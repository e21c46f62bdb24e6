"""Reads servers.toml, and installs its entries."""

import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
# Resolved, so that several checkouts can link to one installation.
HOME = (SOURCES.parent / ".testbed").resolve()


class TestbedError(Exception):
    """A failure whose message says all that there is to say."""


@dataclass(frozen=True)
class Entry:
    name: str
    provider: str = ""
    pypi: list[str] = field(default_factory=list)
    npm: list[str] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    debian: list[str] = field(default_factory=list)
    sdist: str = ""
    commit: str = ""
    port: int = 0
    command: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    ready: str = "/"
    probe: list[str] = field(default_factory=list)
    setup: str = ""

    @property
    def folder(self) -> Path:
        return HOME / self.name

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    def fill_ports(self, text: str) -> str:
        return re.sub(r"\{port(\+\d)?\}", lambda it: str(self.port + int(it[1] or 0)), text)

    def lacks(self) -> str:
        """What this machine needs before the entry can be installed, if anything."""
        if (self.pypi or self.sdist) and not self.conda and not find_spec("ensurepip"):
            return "Python's venv module (on Debian, the package python3-venv)"
        if self.npm and not shutil.which("npm"):
            return "Node.js 20 or later, with npm (from nodejs.org)"
        if self.conda and not shutil.which("micromamba"):
            return "micromamba (see mamba.readthedocs.io)"
        if self.debian and not shutil.which("apt-get"):
            return "Debian or Ubuntu"
        if self.commit and not (shutil.which("git") and (SOURCES.parent / ".git").exists()):
            return "git, and a clone of the repository"
        return ""

    def install(self) -> None:
        # A virtual environment cannot be moved, so its place is part of what is recorded.
        stamp, wanted = (
            self.folder / "installed",
            repr((self.folder, self.pypi, self.npm, self.conda))
            + self.sdist
            + self.commit
            + " ".join(self.debian),
        )
        if stamp.exists() and stamp.read_text() == wanted:
            return
        if lacking := self.lacks():
            raise TestbedError(f"{self.name} needs {lacking}")

        print(f"testbed: installing {self.name}", file=sys.stderr)
        if self.folder.exists():
            shutil.rmtree(self.folder)
        if self.conda:
            self.call(
                "micromamba", "create", "-y", "-p", self.folder, "-c", "conda-forge", *self.conda
            )
        elif self.pypi or self.sdist:
            self.call(sys.executable, "-m", "venv", self.folder)
        if self.pypi:
            self.call(self.python, "-m", "pip", "install", "--no-compile", *self.pypi)
        if self.npm:
            self.call("npm", "install", "--ignore-scripts", "--prefix", self.folder, *self.npm)
        if self.sdist:
            self.unpack()
        if self.debian:
            self.unpack_debian()
        if self.commit:
            self.build_commit()
        self.folder.mkdir(exist_ok=True)
        stamp.write_text(wanted)

    def build_commit(self) -> None:
        git, source = ("git", "-C", SOURCES.parent), self.folder / "source"
        if (SOURCES.parent / ".git" / "shallow").exists():
            self.call(*git, "fetch", "--unshallow")
        source.mkdir(parents=True)
        self.call(*git, "archive", "--output", source / "all.tar", self.commit)
        self.call("tar", "-C", source, "-xf", source / "all.tar")
        # With a target folder of its own, since its crates have the names and versions of ours.
        crate = ("--path", source / "crates/cloudbridge-cli", "--target-dir", source / "target")
        features = ("--no-default-features", "--features", "postgres,redis")
        self.call(
            "cargo", "install", "--locked", "--debug", "--root", self.folder, *crate, *features
        )
        shutil.rmtree(source)

    def unpack_debian(self) -> None:
        # With lists and a cache of its own, apt needs no root.
        own = self.folder / "apt"
        for part in ("lists", "archives"):
            (own / part / "partial").mkdir(parents=True)
        places = (f"-oDir::State::Lists={own}/lists", f"-oDir::Cache::Archives={own}/archives")
        apt = ("apt-get", "-y", "-oDebug::NoLocking=1", f"-oDir::Cache={own}", *places)
        self.call(*apt, "update")
        fetch = ("install", "--download-only", "--reinstall", "--no-install-recommends")
        self.call(*apt, *fetch, *self.debian)
        for package in own.glob("archives/*.deb"):
            self.call("dpkg-deb", "--extract", package, self.folder)
        shutil.rmtree(own)

    def unpack(self) -> None:
        # pip takes a hash only from a file.
        pin = self.folder / "pin.txt"
        pin.write_text(self.sdist)
        only_source = ("--no-deps", "--no-binary", self.sdist.partition("==")[0])
        download = ("download", *only_source, "--require-hashes", "-r", pin, "-d", self.folder)
        self.call(self.python, "-m", "pip", *download)
        (archive,) = self.folder.glob("*.tar.gz")
        with tarfile.open(archive) as source:
            # Python before 3.11.4 has no filters; the hash vouches for the archive.
            source.extraction_filter = getattr(tarfile, "data_filter", None)
            source.extractall(self.folder)

    def call(self, *command: str | Path) -> None:
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
        if ended.returncode != 0:
            words = " ".join(map(str, command))
            raise TestbedError(f"{self.name}: `{words}` failed:\n{ended.stdout}{ended.stderr}")


def select(names: list[str]) -> list[Entry]:
    """The entries with these names or of these providers; with no names, all."""
    declared = tomllib.loads((SOURCES / "servers.toml").read_text(encoding="utf-8"))
    entries = [Entry(name, **keys) for name, keys in declared.items()]
    known = {name for entry in entries for name in (entry.name, entry.provider) if name}
    if unknown := set(names) - known:
        raise TestbedError(f"{min(unknown)!r} is none of {', '.join(sorted(known))}")
    return [entry for entry in entries if not names or {entry.name, entry.provider} & set(names)]
