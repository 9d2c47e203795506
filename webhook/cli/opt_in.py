"""Whether the API server would call the webhook for a pod."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from webhook.inject.pod import Pod
from webhook.resources import names
from webhook.resources.core import Namespace
from webhook.resources.text import closest, quote

if TYPE_CHECKING:
    from webhook.cli.installation import Webhook


class OptIn(Struct):
    mode: Literal["enabled", "best-effort", "off"]
    why: str


def opt_in(namespace: Namespace, pod: Pod | None, webhooks: "Sequence[Webhook] | None") -> OptIn:
    """The registration's own selectors decide, where the caller may read them."""
    label = f"{names.INJECT}={namespace.labels.get(names.INJECT)}"
    if not namespace.opted_in:
        return OptIn("off", label_mistake(namespace) or f"the namespace lacks the label {names.INJECT}")
    if pod and pod.labels.get(names.INJECT) == names.DISABLED:
        return OptIn("off", f"the pod is labelled {names.INJECT}={names.DISABLED}")
    if pod and pod.is_mirror:
        return OptIn("off", "mirror pods are left alone")
    if webhooks is None:
        is_strict = namespace.labels[names.INJECT] == names.ENABLED and namespace.name != "kube-system"
    elif called := [
        each for each in webhooks if each.sees_new_pods and each.namespace_selector.matches(namespace.labels)
    ]:
        is_strict = called[0].failure_policy == "Fail"
    else:
        cause = "leaves it out, as our own or one of excludeNamespaces" if webhooks else "is missing"
        return OptIn("off", f"the namespace is labelled {label}, but the registration {cause}")
    return OptIn("enabled" if is_strict else "best-effort", f"the namespace is labelled {label}")


def label_mistake(namespace: Namespace) -> str | None:
    value = namespace.labels.get(names.INJECT)
    if value is None:
        key = next((key for key in namespace.labels if looks_like_opt_in(key)), None)
        return key and f"the namespace's label {quote(key)} should be {names.INJECT}"
    if value not in (names.ENABLED, names.BEST_EFFORT, names.DISABLED):
        return f"the namespace's label {names.INJECT} is {quote(value)}, but must be enabled or best-effort"
    return None


def looks_like_opt_in(key: str) -> bool:
    return key in (names.PRODUCT, names.GROUP) or closest(key, [names.INJECT], cutoff=0.8) is not None
