"""`audit`: running pods that were missed or are out of date."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from webhook.cli import options
from webhook.cli.inputs import open_cluster
from webhook.cli.output import error, note, warn, write_json
from webhook.cli.preview import show_preview
from webhook.cli.screen import columns, show, text
from webhook.inject.annotated import CloudAnnotations
from webhook.inspection.audit import AuditedWorkload, Scan, scan
from webhook.inspection.cluster import ClusterView
from webhook.inspection.preview import Preview, preview
from webhook.inspection.running import OnProgress
from webhook.resources.text import count, quote
from webhook.workloads.restart import Obstacle
from webhook.workloads.rolling import RollingWorkload, read_workload


@options.with_cloud_flags
def audit(
    restart: Annotated[bool, typer.Option("--restart", help="Roll the workloads found, one at a time.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --restart: do not ask.")] = False,
    timeout: Annotated[float, typer.Option(min=1, help="With --restart: seconds to wait for each rollout.")] = 600,
    as_if_enabled: Annotated[
        bool, typer.Option("--as-if-enabled", help="Change nothing, and show what labelling would do to these pods.")
    ] = False,
    config: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="With --as-if-enabled: as if this were applied too. Repeatable."),
    ] = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    output: options.ReportFormat = "text",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    clouds: CloudAnnotations | None = None,
) -> None:
    """Find running pods that were missed or are out of date."""
    if as_if_enabled and restart:
        raise typer.BadParameter("changes nothing, so it cannot go with --restart.", param_hint="--as-if-enabled")
    if config and not as_if_enabled:
        raise typer.BadParameter("needs --as-if-enabled.", param_hint="--config")

    async def look() -> Scan:
        async with open_cluster(kubeconfig, context, namespace, clouds) as view:
            with _progress_bar() as progress:
                return await scan(view, "" if all_namespaces else view.namespace, progress)

    async def look_ahead() -> Preview:
        async with open_cluster(kubeconfig, context, namespace, clouds) as view:
            with _progress_bar() as progress:
                return await preview(view, "" if all_namespaces else view.namespace, config or (), progress)

    async def roll(findings: list[AuditedWorkload]) -> None:
        async with open_cluster(kubeconfig, context, namespace, clouds) as view:
            await _restart_each(view, findings, timeout)

    if as_if_enabled:
        _report_preview(asyncio.run(look_ahead()), output == "json")
    result = asyncio.run(look())
    if output == "text" or (restart and not yes):
        _show(result, as_notes=output == "json")
    if restart and (findings := _confirmed(result.findings, yes)):
        asyncio.run(roll(findings))
        result = asyncio.run(look())
        if output == "text":
            _show(result)
    if output == "json":
        write_json(result)
    if result.findings or result.not_checked:
        raise typer.Exit(1)


@contextmanager
def _progress_bar() -> Iterator[OnProgress]:
    console, parts = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*parts, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading the cluster", total=None)
        yield lambda doing, done, total: bar.update(task, description=doing, completed=done, total=total)


def _report_preview(result: Preview, as_json: bool) -> NoReturn:
    if as_json:
        write_json(result)
    else:
        show_preview(result)
    _warn_of_unchecked(result.not_checked)
    raise typer.Exit(1 if result.refused or result.not_checked else 0)


async def _restart_each(view: ClusterView, findings: list[AuditedWorkload], seconds: float) -> None:
    """Stops at the first that does not roll out, since whatever is wrong may hit the others too."""
    for finding in findings:
        await view.prepare(finding.namespace)
        try:
            restartable = await finding.restartable(view)  # asked again, as the last rollout may have taken minutes
            await view.preflight.rehearse(restartable)
        except Obstacle as why:
            note(f"Will not restart {finding}: {why}.")
            continue
        note(f"Restarting {finding}...")
        if failure := await _roll(view, restartable.workload, seconds):
            error(f"{finding} did not roll out: {failure}. No other workload was restarted after it.")
            which = f"-n {finding.namespace} {finding.kind.lower()}/{finding.name}"
            if finding.kind == "Rollout":
                note(f"Follow it with: kubectl describe {which}")
            else:
                note(f"Follow it with: kubectl rollout status {which}")
                note(f"Go back with: kubectl rollout undo {which}")
            return


async def _roll(view: ClusterView, workload: RollingWorkload, seconds: float) -> str | None:
    """Does what `kubectl rollout restart` and `status` do, and returns any failure. Being deleted is none."""
    await view.client.patch(workload.path, workload.restart_patch(view.preflight.clock.api_server_now()))
    deadline, which = time.monotonic() + seconds, (workload.kind, workload.metadata.namespace, workload.metadata.name)
    while (found := await read_workload(view.client, *which)) and not found.is_rolled_out:
        if failure := found.rollout_failure(time.monotonic() > deadline):
            return failure
        await asyncio.sleep(1)
    return None


def _warn_of_unchecked(not_checked: dict[str, int]) -> None:
    for why, number in not_checked.items():
        warn(f"{count(number, 'pod')} not checked: {why}.")


def _show(result: Scan, as_notes: bool = False) -> None:
    for finding in result.findings:
        if as_notes:
            note(str(finding))
            continue
        rows = [
            (text(each.kind, "red" if each.kind == "would-fail" else "yellow"), text(each)) for each in finding.problems
        ]
        rows += [(text("restart", "dim"), text(finding.restart))] if finding.restart else []
        show(text(finding, "bold"), columns(*rows, indent=2))
    _warn_of_unchecked(result.not_checked)
    where = f"namespace {quote(result.namespace)}" if result.namespace else "all namespaces"
    verdict = f"{count(len(result.findings), 'workload')} to look at" if result.findings else "nothing to report"
    note(f"Checked {count(result.checked, 'opted-in pod')} in {where}: {verdict}.")


def _confirmed(findings: list[AuditedWorkload], yes: bool) -> list[AuditedWorkload]:
    for finding in findings:
        if finding.cannot_restart:
            note(f"Will not restart {finding}: {finding.cannot_restart}.")
    possible = [finding for finding in findings if not finding.cannot_restart]
    question = f"Restart {count(len(possible), 'workload')}, one at a time?"
    return possible if possible and (yes or typer.confirm(question, err=True)) else []
