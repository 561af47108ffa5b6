"""The runtime interface, in one namespace of a Kubernetes cluster."""
