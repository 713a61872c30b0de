"""The most memory that this process has held at once."""

import sys

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    class _MemoryCounters(ctypes.Structure):
        """PROCESS_MEMORY_COUNTERS"""

        _fields_ = (
            ("size", wintypes.DWORD),
            ("page_faults", wintypes.DWORD),
            ("peak_working_set", ctypes.c_size_t),
            ("others", ctypes.c_size_t * 7),
        )

    def peak_process_bytes() -> int:
        counters, this_process = _MemoryCounters(), wintypes.HANDLE(-1)
        if not ctypes.windll.psapi.GetProcessMemoryInfo(this_process, ctypes.byref(counters), ctypes.sizeof(counters)):
            raise ctypes.WinError()
        return int(counters.peak_working_set)

elif sys.platform == "darwin":
    import resource

    def peak_process_bytes() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

else:
    import re
    from pathlib import Path

    def peak_process_bytes() -> int:
        # getrusage would count the peak of the parent process too.
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
