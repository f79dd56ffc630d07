"""Tiny wheels that stand in for TensorFlow and other packages."""

import zipfile


def wheel(folder, name, version, *, requires=(), code="", tag="py3-none-any", python=">=3.9", module=None):
    """With `module=""`, the wheel holds only metadata."""
    stem = f"{name.replace('-', '_')}-{version}"
    if module is None:
        module = name.removesuffix("-cpu").replace("-", "_") + "/__init__.py"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Python: {python}\n"
    metadata += "Provides-Extra: and-cuda\n" + "".join(f"Requires-Dist: {line}\n" for line in requires)
    files = {
        **({module: f"__version__ = {version!r}\n{code}"} if module else {}),
        f"{stem}.dist-info/METADATA": metadata,
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{stem}.dist-info/RECORD": "",
    }
    path = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for file, text in files.items():
            archive.writestr(file, text or "".join(f"{listed},,\n" for listed in files))
    return path


def unpack(folder, name, version, *, module="tensorflow/__init__.py", **options):
    """Installs a build of TensorFlow into `folder`, over whatever is there."""
    folder.mkdir(exist_ok=True)
    path = wheel(folder, name, version, module=module, **options)
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
    path.unlink()
