"""Check that imports run one way between Rust files, and that no source folder is crowded.

A module and its own children may import each other. Any other circle of imports is an error.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent.parent
MAX_FILES = 15
# There is one file for each command, and they do not depend on each other.
UNLIMITED = ROOT / "src" / "commands"

ModulePath = tuple[str, ...]
COMMENTS_AND_STRINGS = re.compile(r"""//[^\n]*|'\\?"'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
USE = re.compile(r"\buse\s+([^;]+);")
INNERMOST_GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")


def expand(tree: str) -> list[str]:
    """Turn `a::{b, c::{d, e as f}}` into `a::b`, `a::c::d` and `a::c::e=f`."""
    tree = re.sub(r"\s+", "", re.sub(r"\s+as\s+", "=", tree))
    while "{" in tree:
        tree = INNERMOST_GROUP.sub(
            lambda group: ",".join(group[1] + name for name in group[2].split(",") if name), tree
        )
    return [path.removesuffix("::self") for path in tree.split(",")]


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[ModulePath, Path] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            self.files[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = file
        self.code = {module: COMMENTS_AND_STRINGS.sub("", file.read_text()) for module, file in self.files.items()}

    def imports(self, module: ModulePath) -> dict[str, str]:
        """The path of each name that the module imports, apart from its inline tests."""
        paths = [path for tree in USE.findall(self.code[module].split("mod tests {")[0]) for path in expand(tree)]
        return {re.split("::|=", path)[-1]: path.split("=")[0] for path in paths}

    def resolve(self, module: ModulePath, path: str) -> ModulePath | None:
        """The module that defines `path`, through any re-exports, or None if another crate does."""
        first, *rest = path.split("=")[0].split("::")
        if first not in ("crate", "super", "self") and (*module, first) not in self.files:
            return None
        for name in (first, *rest):
            if name in ("crate", "super"):
                module = module[:-1] if name == "super" else ()
            elif (*module, name) in self.files:
                module = (*module, name)
            elif name != "self":
                reexport = self.imports(module).get(name)
                return self.resolve(module, reexport) if reexport else module
        return module

    def dependencies(self, module: ModulePath) -> set[ModulePath]:
        code, _, tests = self.code[module].partition("mod tests {")
        code += re.sub(r"\bsuper\b", "self", tests.replace("super::super", "PARENT")).replace("PARENT", "super")
        paths = [path for tree in USE.findall(code) for path in expand(tree)]
        paths += re.findall(r"\b\w+(?:::\w+)+", USE.sub("", code))
        found = {self.resolve(module, path) for path in paths}
        return {other for other in found if other is not None and other != module}

    def circles(self) -> Iterator[str]:
        graph = {module: self.dependencies(module) for module in self.files}
        # A circle that remains without the imports from ancestors, or without those from descendants, has a third file.
        no_ancestors = {one: {to for to in others if one[: len(to)] != to} for one, others in graph.items()}
        no_descendants = {one: {to for to in others if to[: len(one)] != one} for one, others in graph.items()}
        for edges in (no_ancestors, no_descendants):
            try:
                graphlib.TopologicalSorter(edges).prepare()
            except graphlib.CycleError as error:
                yield " imports ".join(str(self.files[one].relative_to(ROOT)) for one in reversed(error.args[1]))


def crowded_folders(source: Path) -> Iterator[str]:
    for folder in [source, *filter(Path.is_dir, source.rglob("*"))]:
        count = sum(map(Path.is_file, folder.iterdir()))
        if count > MAX_FILES and folder != UNLIMITED:
            yield f"{folder.relative_to(ROOT)} has {count} files, and the limit is {MAX_FILES}"


def main() -> None:
    sources = [ROOT / "src", *ROOT.glob("*/src")]
    faults = {fault for source in sources for fault in (*Crate(source).circles(), *crowded_folders(source))}
    if faults:
        sys.exit("\n".join(sorted(faults)))
    print(f"The {len(sources)} crates have no circle of imports and no folder of over {MAX_FILES} files.")


if __name__ == "__main__":
    main()
