"""Checks that the core's sources compile with Clang and libc++, as on macOS, and with MinGW, for Windows."""

import os
import shlex
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LLVM = os.environ.get("LLVM_VERSION", "19")
COMPILERS = [f"clang++-{LLVM} -stdlib=libc++", "x86_64-w64-mingw32-g++-posix"]
# A cross-compiler must see these and nothing else of the system's headers.
LIBRARIES = ["fmt", "xxhash.h", "protozero", "CL", "vulkan", "vk_video", "glslang"]
# The installed LLVM was configured for Unix.
LLVM_CONFIG = "#include_next <llvm/Config/llvm-config.h>\n#ifdef _WIN32\n#undef LLVM_ON_UNIX\n#endif\n"


def main() -> int:
    sources = [path for path in sorted(Path("src").rglob("*.cpp")) if path.parent.name not in ("torch", "python")]
    llvm = subprocess.check_output([f"llvm-config-{LLVM}", "--includedir"], text=True).strip()
    with tempfile.TemporaryDirectory() as folder:
        for name in LIBRARIES:
            (Path(folder) / name).symlink_to(Path("/usr/include") / name)
        (Path(folder) / "llvm/Config").mkdir(parents=True)
        (Path(folder) / "llvm/Config/llvm-config.h").write_text(LLVM_CONFIG)
        flags = ["-std=c++20", "-fsyntax-only", "-Isrc", "-Iinclude", '-DTENUN_EMITTER_DIGEST=""']
        flags += [f"-isystem{folder}", f"-isystem{llvm}"]
        commands = [[*shlex.split(compiler), *flags, source] for compiler in COMPILERS for source in sources]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            failures = sum(status != 0 for status in pool.map(subprocess.call, commands))
    print(f"{failures} of {len(commands)} compilations failed")
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
