#!/usr/bin/env python3
"""Prints the public API of the published libraries, from the pages that `cargo doc` has written.

It reads HTML because rustdoc writes JSON only on a nightly compiler.
"""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

PROVIDERS = ["aws", "azure", "gcp", "memory", "oci", "postgres", "rabbitmq", "redis", "sqlite"]
# The facade shows all of `core`, `envelope` and `macros`.
CRATES = ["cloudbridge", *(f"cloudbridge_{it}" for it in ["conformance", *PROVIDERS])]
THIRD_PARTY_PAGES = ["struct.Bytes.html", "struct.CancellationToken.html"]

ITEM_LINK = re.compile(r'<dt><a class="\w+" href="([^"]+)"')
REEXPORT = re.compile(r"<dt[^>]*><code>(pub (?:use|extern) .*?)</code>")
DECLARATION = re.compile(r'<pre class="rust item-decl">(.*?)</pre>', re.S)
IMPLEMENTATION = re.compile(r'<h3 class="code-header">(.*?)</h3>', re.S)
IMPLEMENTATION_OR_MEMBER = re.compile(r'<h[34] class="code-header">(.*?)</h[34]>', re.S)
DECORATION = re.compile(r'<summary class="hideme">.*?</summary>|<a href="#" class="tooltip".*?</a>')
SECTION = re.compile(r'<h2 id="([^"]+)" class="[^"]*section-header">')
BOXED_METHOD = re.compile(
    r"fn (\w+)<'life[^>]*>(.*) -> Pin<Box<dyn Future<Output = (.*)> \+ Send \+ 'async_trait>>"
    r"\s+where[^;{]*?(?=;| \{)"
)
TRAIT_SECTIONS = ["trait-implementations", "foreign-impls", "synthetic-implementations"]
UNPROMISED_TRAIT = re.compile(r"(Freeze|UnwindSafe|UnsafeUnpin|StructuralPartialEq) for")


def text_of(markup: str) -> str:
    markup = DECORATION.sub("", markup).replace("<div", " <div").replace("</div>", " ")
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def joined(text: str) -> str:
    return " ".join(text.split()).replace("( ", "(").replace(", )", ")").rstrip(",")


def one_line(markup: str) -> str:
    return joined(text_of(markup))


def declaration(markup: str) -> Iterator[str]:
    text = re.sub(r"\(\n.*?\n *\)", lambda it: joined(it[0]), text_of(markup), flags=re.S)
    text = re.sub(r"'life\d ", "", BOXED_METHOD.sub(r"async fn \1\2 -> \3", text))
    text = re.sub(r"^(pub const .*?) = .*", r"\1;", text.strip())
    return filter(
        None, map(str.rstrip, re.sub(r"\n +(\+|Send\b|Sized\b|Any\b)", r" \1", text).splitlines())
    )


def describe(page: str) -> Iterator[str]:
    if found := DECLARATION.search(page):
        yield from declaration(found[1])
    _, *parts = SECTION.split(page)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    inherent = IMPLEMENTATION_OR_MEMBER.findall(sections.get("implementations", ""))
    # Sorted, since the order of `impl` blocks follows that of the source files.
    yield from sorted(
        it for it in set(map(one_line, inherent)) if not re.fullmatch(r"impl \w+", it)
    )
    yield from traits("".join(sections.get(name, "") for name in TRAIT_SECTIONS))


def traits(markup: str) -> Iterator[str]:
    plain: dict[str, list[str]] = {}
    for line in sorted(set(map(one_line, IMPLEMENTATION.findall(markup)))):
        if UNPROMISED_TRAIT.search(line):
            continue
        if found := re.fullmatch(r"impl (!?\w+) for (\w+)", line):
            plain.setdefault(found[2], []).append(found[1])
        else:
            yield line
    yield from (f"impl {', '.join(names)} for {owner}" for owner, names in plain.items())


def walk(module: Path, path: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    index = (module / "index.html").read_text(encoding="utf-8")
    yield path, tuple(sorted(map(one_line, REEXPORT.findall(index))))
    for link in sorted(ITEM_LINK.findall(index), key=lambda it: ("/" in it, it)):
        if link.endswith("/index.html"):
            name = link.removesuffix("/index.html")
            yield from walk(module / name, f"{path}::{name}")
        else:
            page = "" if link in THIRD_PARTY_PAGES else (module / link).read_text(encoding="utf-8")
            yield f"{path}::{link.split('.')[1]}", tuple(describe(page))


def main(docs: Path) -> None:
    first_paths: dict[tuple[str, ...], str] = {}
    for crate in CRATES:
        for path, lines in walk(docs / crate, crate):
            first = first_paths.setdefault(lines, path) if lines else path
            if first == path:
                print(path, *lines, sep="\n    ")
            else:
                print(path, "=", first)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
