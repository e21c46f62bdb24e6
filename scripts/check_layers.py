#!/usr/bin/env python3
"""Checks that each folder of the engine imports only the folders before it in `FOLDERS`.

Every path that starts with `crate`, `$crate`, `super` or `self` counts, in a `use` or anywhere else
in the code. One that goes through the crate's root, such as `crate::Cloud`, is followed to the
folder that has the item. Comments do not count, so documentation may link to anything.
It reads paths, not types: it cannot see a call of a method that a later folder adds to a type.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

FOLDERS = [
    "support",
    "config",
    "telemetry",
    "link",
    "wire",
    "store",
    "send",
    "handler",
    "queue",
    "stream",
    "layers",
    "app",
]
ENGINE = Path(__file__).resolve().parent.parent / "crates/cloudbridge/src"

TOKEN = re.compile(
    r"""(?P<text> //[^\n]* | /\*.*?\*/
                | \b[bc]?r(?P<hashes>\#*)".*?"(?P=hashes) | "(?:\\.|[^"\\])*"
                | '(?:\\.[^']*|[^'\\])' )
        | \w+ | :: | \S""",
    re.S | re.X,
)
RELATIVE = ["crate", "super", "self"]


@dataclass(frozen=True)
class Use:
    """A path in the code, from `crate` if it is one of ours, and the name that it gets there."""

    path: tuple[str, ...]
    name: str
    module: tuple[str, ...]
    line: int


class Source:
    def __init__(self, text: str, module: tuple[str, ...]) -> None:
        self.text, self.at = text, 0
        self.tokens = [it for it in TOKEN.finditer(text) if not it["text"]]
        # The module of each open brace.
        self.modules = [module]

    def peek(self, offset: int = 0) -> str:
        at = self.at + offset
        return self.tokens[at][0] if 0 <= at < len(self.tokens) else ""

    def take(self, token: str) -> bool:
        is_next = self.peek() == token
        self.at += is_next
        return is_next

    def uses(self) -> Iterator[Use]:
        while token := self.peek():
            is_path = token in RELATIVE and self.peek(1) == "::"
            if is_path or (self.peek(-1) == "use" and token != "<"):
                yield from self.tree(())
                continue
            if token == "{":
                inner = (self.peek(-1),) if self.peek(-2) == "mod" else ()
                self.modules.append(self.modules[-1] + inner)
            elif token == "}":
                self.modules.pop()
            self.at += 1

    def tree(self, path: tuple[str, ...]) -> Iterator[Use]:
        if self.take("{"):
            while not self.take("}"):
                yield from self.tree(path)
                self.take(",")
            return
        token = self.tokens[self.at]
        self.at += 1
        path += (token[0],)
        if self.peek(1) != "<" and self.take("::"):
            yield from self.tree(path)
            return
        path = self.absolute(path)
        name = self.peek(1) if self.peek() == "as" else path[-1]
        self.at += 2 * (self.peek() == "as")
        yield Use(path, name, self.modules[-1], self.text.count("\n", 0, token.start()) + 1)

    def absolute(self, path: tuple[str, ...]) -> tuple[str, ...]:
        result = self.modules[-1] if path[0] in ["self", "super"] else ()
        for part in path:
            if part == "super":
                result = result[:-1]
            elif part != "self":
                result += (part,)
        return result


def folders_at_root(lib: str) -> dict[str, str | None]:
    """The folder behind each name that `lib.rs` has, or `None` for one from another crate."""
    names: dict[str, str | None] = {folder: folder for folder in FOLDERS}
    for use in Source(lib, ("crate",)).uses():
        first = use.path[1] if use.path[0] == "crate" else use.path[0]
        if use.module == ("crate",):
            is_ours = use.path[0] == "crate" or first in FOLDERS
            names[use.name] = first if is_ours else None
    return names


def problems(engine: Path) -> Iterator[str]:
    at_root = folders_at_root((engine / "lib.rs").read_text(encoding="utf-8"))
    for file in sorted(engine.rglob("*.rs")):
        place = file.relative_to(engine)
        module = place.with_suffix("").parts
        module = module[:-1] if module[-1] == "mod" else module
        text, folder = file.read_text(encoding="utf-8"), module[0]
        if folder not in FOLDERS:
            # Beside the folders there are only the public paths, which nothing here may import.
            if len(module) > 1 or re.search(r"^\s*(pub\S* )?(fn|impl|struct|enum)\b", text, re.M):
                yield f"{place}: this code is in none of the folders {', '.join(FOLDERS)}"
            continue
        allowed = [None, *FOLDERS[: FOLDERS.index(folder) + 1]]
        for use in Source(text, ("crate", *module)).uses():
            if use.path[0] != "crate":
                continue
            path, target = "::".join(use.path), at_root.get("".join(use.path[1:2]), "")
            if target not in [None, *FOLDERS]:
                yield f"{place}:{use.line}: {path} hides its folder; import it from that folder"
            elif target not in allowed:
                yield f"{place}:{use.line}: {folder}/ may not import {target}/, as {path} does"


def main() -> int:
    found = list(problems(Path(sys.argv[1]) if len(sys.argv) > 1 else ENGINE))
    for problem in found:
        print(problem, file=sys.stderr)
    if found:
        advice = "Pass the lower folder a value or a trait of its own, or move the code down."
        print(f"{advice} See docs/architecture.md.", file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
