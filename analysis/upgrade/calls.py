"""An author's code that relies on what has gone: rewritten if that was only renamed, and otherwise commented out."""

import ast
import builtins
import inspect
import pkgutil
import re
import textwrap
from pathlib import PurePosixPath

from analysis.study import Study
from analysis.upgrade import parts
from analysis.upgrade.parts import SUFFIX, Files

CODE = re.compile(r"(?ms)^(`{3,})\{python\} *\n((?:#\|[^\n]*\n)*)(.*?)^\1|`\{python\} ([^`]+)`")
_IMPORT = r"(?m)^(?:from [\w.]+ )?import (?:\([^)]*\)|.*)"
_STUDY = {*dir(Study), *re.findall(r"self\.(\w+)", "".join(map(inspect.getsource, Study.__mro__[:-1])))}


def imports(text: str) -> dict[str, tuple[str, str]]:
    """For each name that is imported: its full name, and a statement that imports it alone."""
    found = {}
    for node in (node for statement in re.findall(_IMPORT, text) for node in parts.parse(statement)):
        source = getattr(node, "module", None)
        for alias in getattr(node, "names", ()):
            statement = f"{f'from {source} ' if source else ''}import {ast.unparse(alias)}"
            found[alias.asname or alias.name] = f"{source}.{alias.name}" if source else alias.name, statement
    return found


def restore_imports(text: str, earlier: str) -> str:
    wanted = _names(text)[0] - imports(text).keys()
    lacking = [line for name, (_, line) in imports(earlier).items() if name in wanted]
    at = first.end() + 1 if (first := re.search(_IMPORT, text)) else 0
    return text[:at] + "".join(f"{line}\n" for line in lacking) + text[at:]


def _names(text: str) -> tuple[set[str], set[str]]:
    """The names that a page or some Python uses, and those that it defines."""
    pieces = [found[3] or found[4] or "" for found in CODE.finditer(text)] or [text]
    nodes = [node for code in pieces for statement in parts.parse(code) for node in ast.walk(statement)]
    named = [node for node in nodes if isinstance(node, ast.Name | ast.Attribute)]
    defined = {ast.unparse(node) for node in named if isinstance(node.ctx, ast.Store)}
    defined |= {getattr(node, "asname", None) or getattr(node, "name", "") for node in nodes}
    defined |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    return {ast.unparse(node) for node in named if isinstance(node.ctx, ast.Load)}, defined


def defined(text: str) -> set[str]:
    return _names(text)[1] - set(dir(builtins))


def definitions(files: Files) -> dict[tuple[str, str], str]:
    """Each macro and each statement of `_report`, by its file and its name."""
    shared = {path: PurePosixPath(path).suffix for path in files if re.fullmatch(r"_report/\w+\.(md|py)", path)}
    return {(path, name): part for path in shared for name, part in parts.split(files[path], shared[path]).items()}


def home(path: str) -> str:
    """What pages call a file of `_report`."""
    return ("say." if path.endswith(".md") else "") + PurePosixPath(path).stem


def separate_namesakes(base: Files, theirs: Files, new: Files) -> None:
    """Rename an old macro or function if the new one of its name takes other arguments, or is another altogether."""
    released, renewed = definitions(base), definitions(new)
    for (path, name), text in definitions(theirs).items():
        old, successor = released.get((path, name), ""), renewed.get((path, name), "")
        before, after = _parameters(old), _parameters(successor)
        if after is None or before == after or text == successor:
            continue
        merges = parts.merge_lines(old, text, successor) is not None
        if merges and before is not None and re.fullmatch(rf"{re.escape(before)}(,?\w+=)*", after):
            continue  # it has only gained options
        spared = "(?<!def )(?<!macro )" if merges else ""
        for files in (base, theirs):
            for other, content in files.items():
                bare = rf"|(?<![\w.]){spared}{name}(?=\()" if other == path else ""
                files[other] = re.sub(rf"\b{home(path)}\.{name}\b{bare}", rf"\g<0>{SUFFIX}", content)


def _parameters(definition: str) -> str | None:
    """Their names in order, each with = if it has a default."""
    header = re.search(r"(?ms)^(?:{%-? *macro|def) \w+\((.*?)\)[^()\n]*(:$|%})", definition)
    return header and ",".join(map("".join, re.findall(r"(?:^|,)\s*(\**\w+)[^,=]*(=?)", header[1])))


class Repair:
    """Knows what a project offers, comments out what asks for more, and lists it."""

    def __init__(self, known: Files, gone: list[str]) -> None:
        self.notes: list[str] = []
        self._gone, self._homes = gone, {home(path) for path, _ in definitions(known)}
        self._offered: set[str] = set()

    def offer(self, files: Files) -> None:
        self._offered = {f"{home(path)}.{name}" for path, name in definitions(files)}
        self._offered |= {f"{home(path)}.{name}" for path in files for name in imports(files[path])}

    def exists(self, name: str) -> bool:
        owner, _, last = name.removeprefix("_report.").removesuffix(".*").rpartition(".")
        if name in self._gone:
            return False
        if owner == "study":
            return last in _STUDY
        if owner in self._homes:
            return f"{owner}.{last}" in self._offered
        if re.fullmatch(r"analysis(\.\w+)+", name):
            try:
                pkgutil.resolve_name(name)
            except (ImportError, AttributeError):
                return False
        return True

    def missing(self, code: str, lost: set[str]) -> list[str]:
        """What some Python uses that is not there, given the names that are `lost` to it."""
        used, own = _names(code)
        names = [name for name in used if name in lost - own or not (name.split(".")[0] in own or self.exists(name))]
        return sorted(name for name in names if not any(other.startswith(f"{name}.") for other in names))

    def _missing_in_macro(self, text: str, lost: set[str]) -> list[str]:
        code = " ".join(re.findall(r"(?s){[{%].*?[%}]}", re.sub(r"(?s)<!--.*?-->", "", text)))
        chains = [chain.split(".") for chain in re.findall(r"[\w.]+", re.sub(r"\"[^\"]*\"|'[^']*'", "", code))]
        names = {
            ".".join([chain[0] or "result", *chain[1:end]]) for chain in chains for end in range(2, len(chain) + 1)
        }
        called = set(re.findall(r"(?<![\w.])(\w+)\(", code))
        return sorted({name for name in names if not self.exists(name)} | (called & lost))

    def drop_dead_imports(self, text: str) -> str:
        def pruned(statement: re.Match[str]) -> str:
            named = imports(statement[0]).values()
            kept = [line for full, line in named if self.exists(full)]
            return statement[0] if len(kept) == len(named) else "\n".join(kept)

        return re.sub(_IMPORT, pruned, text)

    def _note(self, path: str, code: str, missing: list[str]) -> str:
        why = f"It needs {', '.join(missing)}, which this release lacks."
        self.notes.append(f"{path}: commented out `{textwrap.shorten(code, 70, placeholder=' …')}`. {why}")
        return f"Commented out by `crashfreq upgrade`. {why}"

    def commented(self, path: str, code: str, missing: list[str]) -> str:
        return "\n" + textwrap.indent(f"{self._note(path, code, missing)}\n{code.strip()}", "# ", lambda _: True)

    def macros(self, path: str, text: str, lost: set[str], new: parts.Parts) -> str:
        """A broken macro gives way to the new one of its name. The author's own may lose only the call."""
        for name, macro in parts.split(text, ".md").items():
            if macro.strip() != new.get(name, "").strip() and (missing := self._missing_in_macro(macro, lost)):
                mended, note = macro.strip(), self._note(path, macro, missing)
                for call in set(re.findall(r"(?s){{.*?}}", macro)):
                    mended = mended.replace(call, f"<!-- {call} -->") if self._missing_in_macro(call, lost) else mended
                if name in new or self._missing_in_macro(mended, lost):
                    mended = f"<!-- {note}\n{macro.strip().replace('-->', '-- >')}\n-->{new.get(name, '')}"
                text = text.replace(macro.strip(), mended)
        return text

    def statements(self, path: str, code: str, lost: set[str], new: parts.Parts) -> str:
        """Likewise for Python. `lost` follows what each statement defines, or would have."""
        pieces = parts.split(code, ".py")
        mended = dict(pieces)
        for name, statement in pieces.items():
            if statement.strip() != new.get(name, "").strip() and (missing := self.missing(statement, lost)):
                mended[name] = "\n" + self.commented(path, statement, missing) + new.get(name, "")
                lost |= defined(statement)
            lost -= defined(mended[name])
        return code if mended == pieces else parts.join(mended.values())

    def page(self, path: str, text: str, lost: set[str], new: str) -> str:
        def mend(found: re.Match[str]) -> str:
            ticks, options, code, inline = found.groups()
            used, own = _names(code or inline or "")
            if (code or inline or "") in new and not used & lost - own:
                lost.difference_update(own)
                return found[0]
            if inline and (missing := self.missing(inline, lost)):
                self._note(path, inline, missing)
                is_in_comment = text.rfind("<!--", 0, found.start()) > text.rfind("-->", 0, found.start())
                return inline if is_in_comment else f"<!-- {inline} -->"
            if inline or "eval: false" in options:
                return found[0]
            mended = self.statements(path, code, lost, {})
            if "the result" in parts.split(code, ".py").keys() - parts.split(mended, ".py").keys():
                options = "#| include: false\n" + textwrap.indent(options, "# ")  # it has nothing to show or number
            return f"{ticks}{{python}}\n{options}{mended}{ticks}"

        return CODE.sub(mend, text)
