"""What kubelet would give the first container of a stored pod: its variables, and its files under a directory."""

import base64
from pathlib import Path

from tests.harness import objects
from tests.harness.identities import secret_values
from tests.harness.waiting import eventually


class ContainerView:
    def __init__(self, api, pod, root):
        self._api, self._pod, self._namespace, self.root = api, pod, pod["metadata"]["namespace"], root
        mounts = objects.mounted(pod)
        keys = {each["mountPath"]: each.get("subPath") for each in objects.find_container(pod).get("volumeMounts", ())}
        for path, source in mounts.items():
            place, files = Path(self.outside(path)), self._files(source)
            if keys[path]:
                place, files = place.parent, {place.name: files[keys[path]]}
            place.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (place / name).write_bytes(content)
        self.env = {name: self._value(value, tuple(mounts)) for name, value in objects.env(pod).items()}

    def outside(self, path):
        """Where a path of the container is on this machine."""
        return f"{self.root}{path}"

    def _value(self, value, mount_paths):
        if isinstance(value, dict):
            reference = value["secretKeyRef"]
            return self._secret(reference["name"])[reference["key"]].decode()
        return self.outside(value) if value.startswith(mount_paths) else value

    def _files(self, source):
        match source:
            case {"projected": {"sources": sources}}:
                return {name: content for each in sources for name, content in self._files(each).items()}
            case {"serviceAccountToken": projection}:
                return {projection["path"]: self._token(projection).encode()}
            case {"secret": {"secretName": name, "items": items}}:
                return {item["path"]: self._secret(name)[item["key"]] for item in items}
            case {"secret": {"secretName": name}}:
                return self._secret(name)
            case {"configMap": {"name": name}}:
                config_map = eventually(lambda: self._api.find("ConfigMap", name, self._namespace))
                binary = {key: base64.b64decode(text) for key, text in config_map.get("binaryData", {}).items()}
                return {key: text.encode() for key, text in config_map["data"].items()} | binary
            case {"downwardAPI": {"items": items}}:
                fields = {f"metadata.annotations['{k}']": v for k, v in objects.annotations(self._pod).items()}
                return {item["path"]: fields[item["fieldRef"]["fieldPath"]].encode() for item in items}
        raise AssertionError(f"Only a real node can provide {source}.")

    def _secret(self, name):
        return secret_values(self._api.get("Secret", name, self._namespace))

    def _token(self, projection):
        metadata = self._pod["metadata"]
        spec = {
            "audiences": [projection["audience"]],
            "expirationSeconds": projection["expirationSeconds"],
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]},
        }
        account = self._api.path("ServiceAccount", self._pod["spec"]["serviceAccountName"], self._namespace)
        return self._api.request("POST", f"{account}/token", {"spec": spec})["status"]["token"]
