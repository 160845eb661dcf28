"""The platforms that a release is made for."""

from typing import NamedTuple

GLIBC = "2.17"
MACOS = "11.0"
MINGW = "x86_64-w64-mingw32-gcc"
_ZIG = "python-zig cc -target"


class Platform(NamedTuple):
    name: str
    """As in the names of the archives, and of the jar's folders."""
    rust: str
    compiler: str
    """For C, with its options."""

    @property
    def system(self) -> str:
        return self.name.partition("-")[0]

    @property
    def cargo_build(self) -> list[str]:
        if self.system == "windows":
            # cargo-zigbuild drops the list of a DLL's exports, and so exports every symbol.
            return ["cargo", "build", f"--target={self.rust}"]
        suffix = f".{GLIBC}" if self.rust.endswith("linux-gnu") else ""
        return ["cargo-zigbuild", "zigbuild", f"--target={self.rust}{suffix}"]

    @property
    def unwinder(self) -> str:
        """The option that links one in, so that the user's system need not have it."""
        return {"linux": "-lunwind", "macos": "", "windows": "-static-libgcc"}[self.system]

    @property
    def rust_flags(self) -> str:
        if self.rust.endswith("musl"):
            # Rust makes no shared library while it links musl statically.
            return "-Ctarget-feature=-crt-static"
        if self.system == "macos":
            # Else programs would look for the library where it was built.
            return "-Clink-arg=-Wl,-install_name,@rpath/libullage.dylib"
        return ""

    @property
    def library(self) -> str:
        names = {"linux": "libullage.so", "macos": "libullage.dylib", "windows": "ullage.dll"}
        return names[self.system]

    @property
    def command(self) -> str:
        return "ullage.exe" if self.system == "windows" else "ullage"


PLATFORMS = (
    Platform("linux-x86_64", "x86_64-unknown-linux-gnu", f"{_ZIG} x86_64-linux-gnu.{GLIBC}"),
    Platform("linux-aarch64", "aarch64-unknown-linux-gnu", f"{_ZIG} aarch64-linux-gnu.{GLIBC}"),
    Platform("linux-musl-x86_64", "x86_64-unknown-linux-musl", f"{_ZIG} x86_64-linux-musl"),
    Platform("macos-aarch64", "aarch64-apple-darwin", f"{_ZIG} aarch64-macos.{MACOS}"),
    Platform("macos-x86_64", "x86_64-apple-darwin", f"{_ZIG} x86_64-macos.{MACOS}"),
    Platform("windows-x86_64", "x86_64-pc-windows-gnu", MINGW),
)
