"""Finds the CA file of a cloud in OpenStack's clouds.yaml. The rest of that file is secret, and is never shown."""

import os
from pathlib import Path
from typing import Any

from webhook.resources.text import InputError, did_you_mean, quote, some
from webhook.state.files import read_documents


def find_cacert(clouds_yaml: Path, cloud: str | None) -> Path:
    clouds = next((document.get("clouds") for document in read_documents(clouds_yaml)), None)
    if not isinstance(clouds, dict) or not clouds:
        raise InputError(f'{clouds_yaml} has no "clouds".')
    name = _choose(clouds, cloud or os.environ.get("OS_CLOUD"), clouds_yaml)
    cacert = clouds[name].get("cacert") if isinstance(clouds[name], dict) else None
    if not isinstance(cacert, str) or not cacert or not cacert.isprintable():
        raise InputError(f"Cloud {quote(name)} in {clouds_yaml} has no cacert that is the path of a file.")
    return _locate(Path(os.path.expanduser(cacert)), clouds_yaml)  # noqa: PTH111 (Path's raises for an unknown user)


def _choose(clouds: dict[str, Any], wanted: str | None, clouds_yaml: Path) -> str:
    listed = some(map(quote, clouds), 10)
    if not wanted and len(clouds) > 1:
        raise InputError(f"{clouds_yaml} has several clouds. Choose with --cloud: {listed}.")
    if wanted and wanted not in clouds:
        hint = did_you_mean(wanted, clouds) or f" It has {listed}."
        raise InputError(f"{clouds_yaml} has no cloud {quote(wanted)}.{hint}")
    return wanted or next(iter(clouds))


def _locate(cacert: Path, clouds_yaml: Path) -> Path:
    """OpenStack's clients take a relative path from the working directory, but people often mean beside the file."""
    beside = clouds_yaml.parent / cacert
    if beside.exists() and cacert.exists() and not beside.samefile(cacert):
        raise InputError(
            f"The cacert {quote(cacert)} is both in the working directory and beside {clouds_yaml}."
            " Name the right one as FILE, or make the path absolute."
        )
    return beside if beside.exists() else cacert
