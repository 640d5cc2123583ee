"""What estimators and covariances have in common: each is a named value that can be saved."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

from fastols.formula.names import Names


@dataclass(frozen=True)
class Method:
    """A way to estimate, whose fields are its options: numbers, text, ``None`` or tuples of those."""

    kind: ClassVar[str]  # Its name in a saved model.
    column_fields: ClassVar[tuple[str, ...]] = ()  # Those that may name a column.
    # The features that it cannot serve, each with the message that says why.
    refusals: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def kinds(cls) -> dict[str, type[Self]]:
        """Every subclass, by its ``kind``."""
        found = {vars(cls)["kind"]: cls} if "kind" in vars(cls) else {}
        for subclass in cls.__subclasses__():
            found |= subclass.kinds()
        return found

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        """The reverse of ``saved``."""
        options = {name: _frozen(value) for name, value in saved.items() if name != "kind"}
        return cls.kinds()[saved["kind"]](**options)

    def saved(self) -> dict[str, Any]:
        """The kind and the options, for JSON."""
        return {"kind": self.kind, **asdict(self)}

    def _named(self) -> dict[str, str]:
        values = {name: getattr(self, name) for name in self.column_fields}
        return {name: value for name, value in values.items() if isinstance(value, str)}

    @property
    def columns(self) -> list[str]:
        """The columns that it reads. A null in one drops its row."""
        return list(self._named().values()) if self.column_fields else []

    def bound(self, names: Names) -> Self:
        """With its columns spelt as in a table."""
        found = {name: names.find(column) for name, column in self._named().items()}
        return replace(self, **found) if found else self  # type: ignore[arg-type]


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
