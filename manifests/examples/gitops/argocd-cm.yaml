# Health checks for the four kinds. Merge them into Argo CD's settings:
#   kubectl -n argocd patch configmap argocd-cm --patch-file argocd-cm.yaml
data:
  resource.customizations.health.identity-webhook.io_CABundle: &health |
    local status = obj.status or {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.type == "Ready" and condition.observedGeneration == obj.metadata.generation then
        if condition.status == "True" then
          return {status = "Healthy", message = condition.message}
        end
        -- These pass by themselves, and a new resource's source may be later in the same sync.
        local waiting = {Issuing = true, Fetching = true, ChangeWaiting = true, SourceMissing = not status.built}
        return {status = waiting[condition.reason] and "Progressing" or "Degraded", message = condition.message}
      end
    end
    return {status = "Progressing", message = "Waiting for identity-webhook."}
  resource.customizations.health.identity-webhook.io_ClusterCABundle: *health
  resource.customizations.health.identity-webhook.io_Identity: *health
  resource.customizations.health.identity-webhook.io_ClusterIdentity: *health
