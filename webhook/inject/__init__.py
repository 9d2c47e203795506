"""The pure core: which objects apply to a pod, what each needs, and the patch that provides it."""
