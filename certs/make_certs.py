"""Writes ca.crt, tls.crt and tls.key: a serving certificate for localhost and for the webhook's Service."""

import argparse
from datetime import UTC, datetime
from pathlib import Path

from webhook.pki.serving import issue


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", type=Path, default=Path(__file__).parent, help="default: certs/")
    parser.add_argument("--namespace", default="identity-webhook", help="the Service's (default: %(default)s)")
    options = parser.parse_args()

    authority, pair = issue(options.namespace, datetime.now(UTC))
    files = {"ca.crt": authority, "tls.crt": pair.certificate, "tls.key": pair.key}
    try:
        write(options.directory, files)
    except OSError as error:
        parser.exit(1, f"Cannot write {error.filename}: {error.strerror}\n")
    print(f"Wrote {', '.join(files)} to {options.directory}")


def write(directory: Path, files: dict[str, bytes]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = directory / name
        # Made anew, so that the key is private from its first byte whatever was there before.
        path.unlink(missing_ok=True)
        path.touch(mode=0o600 if name.endswith(".key") else 0o644)
        path.write_bytes(content)


if __name__ == "__main__":
    main()
