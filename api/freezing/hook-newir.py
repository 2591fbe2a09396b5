"""PyInstaller's hook. `newir.nn` and the like are imported on first use, where its analysis cannot see."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

#: These would bring large libraries along, so an application gets them only if it imports them.
_ON_REQUEST = {
    "__main__",
    "as_paddle",
    "batch",
    "cli",
    "debug",
    "demo",
    "freezing",
    "pictures",
    "selftest",
    "tools",
    "vision",
}

hiddenimports = collect_submodules("newir", lambda name: _ON_REQUEST.isdisjoint(name.split(".")[1:2]))
datas = collect_data_files("newir")
