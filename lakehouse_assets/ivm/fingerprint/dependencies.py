"""A function's external dependencies: environment variables, libraries and files."""

from dataclasses import dataclass, field

from lakehouse_assets.ivm.fingerprint.purity import is_pure, release_of

_PLAINLY = {"io.open": "open", "os._Environ": "os.environ with a name that is not fixed"}


@dataclass
class Dependencies:
    """The external dependencies that were found while a function was fingerprinted."""

    values: dict[str, object] = field(default_factory=dict, repr=False)
    """Environment variables and libraries' versions. They may be secret: store only a digest."""
    files: set[str] = field(default_factory=set)
    """The local paths and globs that its plan scans."""
    zones: set[str] = field(default_factory=set)
    """The zones whose day it uses, through `today`."""
    unseen: str | None = None
    """The first dependency that cannot be fingerprinted, as in "uses time.time". Never a value."""

    def cannot_see(self, what: str) -> None:
        self.unseen = self.unseen or what

    def uses(self, name: str) -> bool:
        """Record the use of a library's name, and return whether it is pure."""
        if not is_pure(name):
            shown = name.lstrip("_").removeprefix("builtins.")
            self.cannot_see(f"uses {_PLAINLY.get(shown, shown)}")
            return False
        library, version = release_of(name)
        if library != "lakehouse_assets":
            self.values[f"the version of {library}"] = version
        return True
