"""Output for people. Users' text goes in as `Text`, so it is never read as markup."""

import os

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from webhook.cli.output import write
from webhook.resources.text import printable

_PIPE_WIDTH = 1000  # a line that grep or a log gets should be whole


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style=style)


def columns(*rows: tuple[Text, ...], indent: int = 0) -> RenderableType:
    """Aligned cells, of which the last wraps."""
    grid = Table.grid(padding=(0, 2))
    for _ in rows[0][:-1] if rows else ():
        grid.add_column(overflow="fold", max_width=40)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return Padding(grid, (0, 0, 0, indent), expand=False)


def width() -> int:
    console = Console()
    return console.width if console.is_terminal or "COLUMNS" in os.environ else _PIPE_WIDTH


def room() -> int | None:
    """How many lines fit between a command and the next prompt. None: a pipe or a file takes them all."""
    console = Console()
    return console.height - 2 if console.is_terminal else None


def lines_of(*parts: RenderableType) -> list[str]:
    console = Console(highlight=False, width=width())
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    return [line.rstrip() for line in captured.get().splitlines()]


def show(*parts: RenderableType) -> None:
    write("".join(f"{line}\n" for line in lines_of(*parts)))
