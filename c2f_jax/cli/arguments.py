"""One command's absl flags, and its `--config.KEY=VALUE` overrides."""

import contextlib
import difflib
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from c2f_jax.errors import InputError
from c2f_jax.io.files import parse_local_path, parse_path


class UsageError(InputError):
    """A command line that cannot be parsed."""


def format_suggestion(word: str, known_names: Iterable[str], prefix: str = "") -> str:
    """Returns a "did you mean" clause if one of `known_names` is close to `word`, or else ""."""
    close = difflib.get_close_matches(word, list(known_names), n=1)
    return f" did you mean {prefix}{close[0]}?" if close else ""


class Arguments:
    """One command's flags. Each command has its own, so another command's flag is an error."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._flags = flags.FlagValues()
        self._required: list[str] = []
        self._overrides: list[str] = []
        self._overrides_help = ""

    def define_flag(
        self, kind: Any, name: str, default: Any, *rest: Any, required: bool = False, **options: Any
    ) -> None:
        """Adds a flag with one of absl's `DEFINE_` functions."""
        kind(name, default, *rest, flag_values=self._flags, **options)
        self._required += [name] * required

    def define_overrides(self, text: str) -> None:
        """Allows `--config.KEY=VALUE`, with this help."""
        self._overrides_help = text

    def parse(self, words: Sequence[str]) -> None:
        """Parses the arguments that follow the command's name."""
        flag_words: list[str] = []
        for index, word in enumerate(words):
            if word.startswith(("--config.", "--noconfig.")) and self._overrides_help:
                self._overrides.append(word)
            elif (
                index
                and words[index - 1] in self._overrides[-1:]
                and _is_value(words[index - 1], word)
            ):
                self._overrides[-1] += f"={word}"
            else:
                flag_words.append(word)
        with self._convert_flag_errors(self._flags):
            _, *extra = self._flags(["c2f", *flag_words])
        if extra:
            raise self.make_usage_error(f"{extra[0]!r} is not a flag; write --NAME=VALUE, and")
        for name in self._flags:
            if self._flags[name].present > 1 and not isinstance(self._flags[name], flags.MultiFlag):
                raise self.make_usage_error(f"--{name} is given twice; give it once, and")
        if missing := [f"--{name}" for name in self._required if not self[name]]:
            raise self.make_usage_error(f"{self._command} needs {' and '.join(missing)};")

    def __getitem__(self, name: str) -> Any:
        return self._flags[name].value

    def is_set(self, name: str) -> bool:
        """Returns whether the flag is on the command line."""
        return bool(self._flags[name].present)

    def get_path(self, name: str, *, bucket: bool = False) -> Path:
        """Returns a flag's value as a path. It may be a gs:// address only if `bucket`."""
        if not self[name]:
            raise self.make_usage_error(f"--{name} is empty;")
        return (parse_path if bucket else parse_local_path)(self[name])

    def reject_unused(self, reason: str, *names: str) -> None:
        """Raises `UsageError` if a flag in `names` is set. A name that ends in "." is a prefix."""
        given = {word[2:].partition("=")[0].removeprefix("no") for word in self._overrides}
        given |= {name for name in self._flags if self.is_set(name)}
        for flag in sorted(given):
            if any(
                flag == name or (name.endswith(".") and flag.startswith(name)) for name in names
            ):
                raise self.make_usage_error(f"--{flag} has no effect, as {reason}; remove it, and")

    def parse_overrides(self, config: Any) -> dict[str, Any]:
        """Returns the `--config.KEY=VALUE` flags by key, each parsed as its type in `config`."""
        if not self._overrides:
            return {}
        from ml_collections import ConfigDict, config_flags  # Most command lines have none.

        config, values, words = ConfigDict(config), flags.FlagValues(), ["c2f", *self._overrides]
        known_names = [
            f"config.{name}.{key}" for name, section in config.items() for key in section
        ]
        with self._convert_flag_errors(known_names):
            for word in self._overrides:
                if (name := word[2:].partition("=")[0].removeprefix("no")) not in known_names:
                    raise flags.UnrecognizedFlagError(name)
            config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=words)
            values(words)
        return config_flags.get_override_values(values["config"])

    def format_help(self) -> str:
        """Returns each flag's name and description."""
        entries = {}
        for name in self._flags:
            flag = self._flags[name]
            note = "" if flag.default in (None, False) else f" Default: {flag.default_unparsed}."
            text = flag.help.partition(";\n")[0]  # absl adds its own advice on repeating a flag.
            entries[name] = text + (" Required." if name in self._required else note)
        if self._overrides_help:
            entries["config.KEY=VALUE"] = self._overrides_help
        return "\n".join(
            f"  --{name}\n{textwrap.indent(textwrap.fill(text, 90), ' ' * 6)}"
            for name, text in entries.items()
        )

    def make_usage_error(self, message: str) -> UsageError:
        """Returns an error whose message ends with the command that prints help."""
        return UsageError(f"{message} see c2f {self._command} --help.")

    @contextlib.contextmanager
    def _convert_flag_errors(self, known_names: Iterable[str]) -> Iterator[None]:
        try:
            yield
        except flags.UnrecognizedFlagError as error:
            hint = format_suggestion(error.flagname, known_names, "--")
            raise self.make_usage_error(
                f"{self._command} has no --{error.flagname};{hint}"
            ) from error
        except flags.Error as error:
            cause = re.sub(r"\('Non-boolean.*", "give true or false", str(error).splitlines()[0])
            raise self.make_usage_error(f"{cause};") from error


def _is_value(key: str, word: str) -> bool:
    return "=" not in key and not word.startswith("--")
