"""Parse INI files into dictionaries, tolerating common variations in syntax."""

import configparser
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..core.errors import InputError

#: Maps section to key to value. Values are strings, unless Python code set them.
Sections = dict[str, dict[str, Any]]

#: The maximum size of an INI file, in bytes.
_MAX_BYTES = 1 << 20


def read_ini(path: Path) -> Sections:
    """Return {section: {key: value}}, with section names in lower case and quotes removed."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError("the file exceeds the size limit of 1 MB for an INI file")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text; save it with that encoding") from None
    # No section is special, so [DEFAULT] cannot leak keys into the others.
    parser = configparser.ConfigParser(interpolation=None, default_section="\n")
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        parser.read_file(_join_continuation_lines(text))
    except configparser.DuplicateOptionError as error:
        raise InputError(
            f"line {error.lineno}: [{error.section}] has {error.option} twice"
        ) from None
    except configparser.DuplicateSectionError as error:
        raise InputError(f"line {error.lineno}: [{error.section}] appears twice") from None
    except configparser.MissingSectionHeaderError as error:
        raise InputError(f"line {error.lineno}: expected a section, such as [custom]") from None
    except configparser.ParsingError as error:
        line_number = error.errors[0][0]
        line = text.splitlines()[line_number - 1].strip()
        raise InputError(f"line {line_number}: expected 'key = value', got '{line}'") from None

    sections: Sections = {}
    for header in parser.sections():
        if _normalize_header(header) in sections:
            raise InputError(f"[{header}] appears twice")
        section = sections[_normalize_header(header)] = {}
        for key, value in parser[header].items():
            if _find_matching_key(section, key):
                raise InputError(f"[{header}] has {key} twice")
            section[key] = _strip_quotes(value)
    return sections


def apply_assignments(sections: Sections, assignments: Iterable[str]) -> None:
    """Apply assignments of the form ``section.key=value``."""
    for assignment in assignments:
        qualified_key, equals, value = assignment.partition("=")
        header, _, key = qualified_key.rpartition(".")
        if not (equals and header.strip() and key.strip()):
            raise InputError(f"--set {assignment}: expected section.key=value")
        set_key(sections, header, key.strip(), _strip_quotes(value.strip()))


def set_key(sections: Sections, header: str, key: str, value: Any) -> None:
    """Set `key` in section `header`, replacing any key that differs only in case."""
    section = sections.setdefault(_normalize_header(header), {})
    section[_find_matching_key(section, key) or key] = value


def _join_continuation_lines(text: str) -> list[str]:
    """Return the stripped lines of `text`, with continuation lines joined.

    An indented line without "=" continues the previous entry if that ends with a comma. It leaves
    an empty line, which preserves the line numbers. Any other indented line is a separate entry.
    """
    lines, entry_index = [""], 0
    for line in map(_strip_comment, text.splitlines()):
        content = line.strip()
        is_entry = content and content[0] not in ";#["
        if (
            is_entry
            and line[0].isspace()
            and lines[entry_index].endswith(",")
            and "=" not in content
        ):
            lines[entry_index], content = f"{lines[entry_index]} {content}", ""
        elif content and content[0] not in ";#":
            entry_index = len(lines)
        lines.append(content)
    return lines[1:]


def _strip_comment(line: str) -> str:
    """Remove a comment, which starts with ; or # after whitespace and outside a quoted value."""
    quoted = re.fullmatch(r"""([^=:;#]*[=:]\s*(["']).*?\2)\s*([;#].*)?""", line)
    return quoted[1] if quoted else re.split(r"\s[;#]", line)[0]


def _normalize_header(header: str) -> str:
    return " ".join(header.lower().split())


def _find_matching_key(section: dict[str, str], key: str) -> str | None:
    """Return the key of `section` that equals `key` ignoring case, or None."""
    return next((other for other in section if other.lower() == key.lower()), None)


def _strip_quotes(value: str) -> str:
    quoted = len(value) > 1 and value[0] + value[-1] in ('""', "''", "“”", "‘’")
    return value[1:-1].strip() if quoted else value
