"""One container's variables."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from webhook.inject.patch.operations import Add, Draft, Note
from webhook.inject.patch.plan import Plan, PlannedVariable
from webhook.inject.patch.record import refers_to_our_copy
from webhook.inject.pod import Container, EnvVar


def patch_variables(
    draft: Draft,
    path: str,
    container: Container,
    plan: Plan,
    ours: Collection[int],
    appended: Mapping[str, list[str]] | None,
) -> str:
    """`ours` are the positions of variables from an earlier pass. Returns the marks of those that are ours now."""
    path = f"{path}/env"
    existing = container.env or ()
    sensitive_to = plan.sensitive_to.union(appended) if appended else plan.sensitive_to
    entries, marks = plan.entries, plan.marks
    drop: Sequence[int] = ()
    if container.has_any_variable(sensitive_to):
        ours = {*ours, *(index for index, variable in enumerate(existing) if refers_to_our_copy(variable))}
        theirs = {index: each for index, each in enumerate(existing) if each.name in sensitive_to and index not in ours}
        conflict = _Conflict(draft, path, container.name, plan, theirs)
        wanted = conflict.settle({existing[index] for index in ours}, appended or {})
        entries, marks, drop = tuple(v.entry for v in wanted), " ".join(v.mark for v in wanted), conflict.drop
    if not ours:
        draft.edit(path, existing, drop, entries, first=True)  # so that $(NAME) in the user's expands
    elif tuple(existing[index] for index in sorted(ours)) == entries:
        draft.edit(path, existing, drop, ())
    else:
        draft.edit(path, existing, [*drop, *ours], entries, first=True)
    return marks


class _Conflict:
    """Settles our variables against those of the container's own that bear on them."""

    def __init__(self, draft: Draft, path: str, container: str, plan: Plan, theirs: dict[int, EnvVar]) -> None:
        self._draft, self._path, self._container, self._plan, self._theirs = draft, path, container, plan, theirs
        self.drop = [index for index, variable in theirs.items() if variable.name in plan.displaced]
        # Of several with one name, the last counts.
        self._staying = {
            variable.name: index for index, variable in theirs.items() if variable.name not in plan.displaced
        }

    def settle(self, earlier: set[EnvVar], appended: Mapping[str, list[str]]) -> list[PlannedVariable]:
        self._take_back(appended)
        # One that is there already stays, even if another webhook has since added a rival after it.
        wanted = [variable for variable in self._plan.variables if self._is_set(variable) or variable.entry in earlier]
        self._draft.notes += [*self._displacements(), *self._rivalries()]
        return wanted

    def _take_back(self, appended: Mapping[str, list[str]]) -> None:
        """Removes text that an earlier pass appended and that no longer applies."""
        for name, texts in appended.items():
            index = self._staying.get(name)
            if index is None or not (value := self._theirs[index].value):
                continue
            for text in texts:
                if text and EnvVar(name, text) not in self._plan.entries:
                    value = value.replace(f" {text}", "").replace(text, "")
            self._set_value(index, value)

    def _is_set(self, variable: PlannedVariable) -> bool:
        """Whether ours goes in as an entry of its own."""
        name = variable.entry.name
        if variable.policy == "Replace" or self._staying.keys().isdisjoint(variable.yields_to):
            return True
        if variable.policy == "Append":
            return self._append(variable, self._staying[name])
        if name not in self._staying:
            self._note(variable, f"does not set {name}, which goes with a variable that the container has")
        elif self._theirs[self._staying[name]] != variable.entry:
            advice = variable.injection.advice("For ours, use onConflict: Replace")
            text = f"does not set {name}: the container's own stays{advice}"
            is_identity = variable.injection.is_identity
            # With a cloud's annotations, a container's own variable is the usual way to choose otherwise.
            is_loss = is_identity and variable.names_a_file and not variable.injection.origin.is_annotations
            self._draft.notes.append(Note(self._container, variable.injection.origin, text, is_identity, is_loss))
        return False

    def _append(self, variable: PlannedVariable, index: int) -> bool:
        own, name, text = self._theirs[index], variable.entry.name, variable.entry.value or ""
        keeps = variable.injection.on_conflict == "Keep"
        value = own.value or ""
        if own.value_from is not None and not keeps:
            self.drop += [index for index, other in self._theirs.items() if other.name == name]
            return True
        if own.value_from is not None:
            self._note(variable, f"cannot add to {name}, whose value is a reference. Add: {text}", is_warning=True)
        elif text in value:
            pass
        elif keeps and text.partition("=")[0] + "=" in value:
            self._note(variable, f"does not add to {name}, which selects a truststore already", is_warning=True)
        else:
            self._set_value(index, f"{value} {text}" if value else text)
        return False

    def _set_value(self, index: int, value: str) -> None:
        """Comes before any entry is dropped or added, while the index still holds."""
        if value != self._theirs[index].value:
            self._theirs[index] = EnvVar(self._theirs[index].name, value)
            self._draft.operations.append(Add(f"{self._path}/{index}/value", value))

    def _displacements(self) -> Iterator[Note]:
        gone = {self._theirs[index].name for index in self.drop}
        for injection in self._plan.injections:
            yield from (
                Note(self._container, injection.origin, f"removes {n}") for n in sorted(gone & injection.remove_env)
            )
        for variable in self._plan.variables:
            if variable.entry.name in gone:
                yield Note(self._container, variable.injection.origin, f"replaces its {variable.entry.name}")

    def _rivalries(self) -> Iterator[Note]:
        for injection in self._plan.injections:
            for name in sorted(injection.rivals.intersection(self._staying) - self._plan.skip_env):
                text = (
                    f"competes with the container's {name}, which SDKs may prefer. Remove it, or list it in removeEnv"
                )
                yield Note(self._container, injection.origin, text, is_warning=True)

    def _note(self, variable: PlannedVariable, text: str, is_warning: bool = False) -> None:
        self._draft.notes.append(Note(self._container, variable.injection.origin, text, is_warning))
